"""How soon each row reaches a target loss."""

from dataclasses import dataclass
from typing import get_args

import numpy as np

from harness.analysis.comparable import obstacle
from harness.analysis.doubts import lost_seeds
from harness.analysis.stats import Estimate, estimate
from harness.runs.table import Row, Run, Study
from harness.suite.presentation import Axis

LEAST_POINTS = 4  # of a curve that is read between its points


@dataclass(frozen=True)
class Arrival:
    target: float
    reached: int
    runs: int  # with those that diverged or failed, which do not reach it
    spent: dict[Axis, Estimate]  # by then; empty unless every run reached it


def arrivals(study: Study) -> dict[Row, Arrival]:
    """The target is the one given, or else the worst final value among the rows compared that lost no seed."""
    better = study.quantity(study.curve).better
    if better is None:
        return {}
    sign, found = 1 if better == "lower" else -1, {}
    for reference in (row for row in study.rows if row.reference is None):
        group = [row for row in study.rows if reference in (row, row.reference)]
        curves = {row: _curves(row, study.curve, sign) for row in group if not obstacle(row, reference, study.curve)}
        ends = [
            values[-1] for row, own in curves.items() if not any(lost_seeds(row, study.curve)) for *_, values in own
        ]
        if not ends and study.setup.target is None:
            continue
        target = max(ends) if study.setup.target is None else sign * study.setup.target
        for row, own in curves.items():
            if own:
                found[row] = _arrival(row, own, target, sign)
    return found


def _curves(row: Row, name: str, sign: int) -> list[tuple[Run, np.ndarray, np.ndarray]]:
    """Each run's steps and values, with the sign that makes them fall. Empty unless every run has them."""
    curves = []
    for run in row.finished.values():
        if name not in run.series:
            return []
        steps, values = np.array(run.series[name].step), sign * np.array(run.series[name].value, dtype=float)
        finite = np.isfinite(values)
        if finite.sum() < LEAST_POINTS:
            return []
        curves.append((run, steps[finite], values[finite]))
    return curves


def _arrival(row: Row, curves: list[tuple[Run, np.ndarray, np.ndarray]], target: float, sign: int) -> Arrival:
    runs = len(curves) + len(row.runs_that("diverged")) + len(row.runs_that("failed"))
    crossings = []
    for run, steps, values in curves:
        if values.min() <= target:
            after = int(np.argmax(values <= target))
            around = [after, max(after - 1, 0)]
            crossings.append((run, float(np.interp(target, values[around], steps[around]))))
    spent: dict[Axis, Estimate] = {}
    for axis in get_args(Axis):
        amounts = [run.spent(axis, [step]) for run, step in crossings]
        known = [float(amount[0]) for amount in amounts if amount is not None]
        if len(known) == runs and (found := estimate(known, row.setup.analysis.alpha)):
            spent[axis] = found
    return Arrival(sign * target, len(crossings), runs, spent)
