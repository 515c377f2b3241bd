"""What, other than its architecture, could make a row's score look better or worse than it should."""

from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from harness.runs.table import Draw, Row, Run

POOR_MATCH = 0.05
MANY_PASSES = 4  # up to here, repeated text is nearly as good as new (Muennighoff et al., 2023)
RISEN = 1.01  # the final validation loss over the lowest
MEMORISED = 1.1  # the validation loss over the training loss
MATCHED = {
    "params": "parameters",
    "active_params": "active parameters",
    "flops": "forward FLOPs",
    "train_flops": "training FLOPs",
    "train_time": "training time",
}


class Doubt(NamedTuple):
    clause: str
    flatters: bool = False
    handicaps: bool = False


def doubts(row: Row, metric: str) -> Iterator[Doubt]:
    if row.draws.get(metric, Draw.SEED) is not Draw.SEED:
        return
    yield from lost_seeds(row, metric)
    for clause in row.doubts:
        yield Doubt(clause, flatters=True, handicaps=True)
    if is_chosen(row):
        yield Doubt(f"chosen among {row.variant.tries} versions, and not confirmed", flatters=True)
    if row.variant.tuned and row.variant.tuned.at_edge:
        yield Doubt("the best rate is at the edge of the grid", handicaps=True)
    for match in row.variant.final_matches:
        miss = match.achieved / match.target - 1 if match.target else 0
        if abs(miss) > POOR_MATCH:
            clause = f"the match is {abs(miss):.0%} {'over' if miss > 0 else 'under'} in {MATCHED[match.quantity]}"
            yield Doubt(clause, flatters=miss > 0, handicaps=miss < 0)
    passes = (row.training_tokens or 0) / (row.variant.data or {}).get("train_tokens", float("inf"))
    if passes > MANY_PASSES and any(map(_overfits, row.finished.values())):
        yield Doubt(f"it overfits in {passes:.0f} passes over the data", handicaps=True)


def is_chosen(row: Row) -> bool:
    """Whether its seeds are those on which it was preferred to other versions."""
    return row.variant.tries > 1 and not row.variant.confirmation


def lost_seeds(row: Row, metric: str) -> Iterator[Doubt]:
    """The runs that are left are the luckier ones. Running out of time or memory says nothing of a seed's luck."""
    if row.draws.get(metric, Draw.SEED) is not Draw.SEED:
        return
    lost = {"diverged": len(row.runs_that("diverged")) + row.not_finite[metric], "failed": len(row.runs_that("failed"))}
    for fate, count in lost.items():
        if count:
            yield Doubt(f"a seed {fate}" if count == 1 else f"{count} of {len(row.runs)} seeds {fate}", flatters=True)


def explaining(row: Row, against: Row, metric: str, *, ahead: bool | None) -> str:
    """What could explain that `row` is ahead, is behind, or with None is level; "" if nothing could."""
    for side in (row, against):
        looks_good = None if ahead is None else ahead == (side is row)
        for doubt in doubts(side, metric):
            if (doubt.flatters and looks_good is not False) or (doubt.handicaps and looks_good is not True):
                return doubt.clause if side is row else f"in {against.arch}, {doubt.clause}"
    return ""


def _overfits(run: Run) -> bool:
    held_out, trained = _known(run, "val_loss"), _known(run, "train_loss")
    if not held_out or not trained:
        return False
    last_tenth = trained[-max(1, len(trained) // 10) :]
    return held_out[-1] > RISEN * min(held_out) or held_out[-1] > MEMORISED * fmean(last_tenth)


def _known(run: Run, name: str) -> list[float]:
    return [value for value in run.series[name].value if value is not None] if name in run.series else []
