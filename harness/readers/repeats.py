"""Which runs count as repeats of each other: not copies, nor runs that stopped early, nor runs that failed."""

import math
from collections import Counter
from statistics import median

from harness.errors import InputError
from harness.readers.found import FoundRun
from harness.runs import divergence

SAME = 1.01  # amounts within this factor are one size, one budget or one length
FAR_IN_NOISE, FAR_IN_SCORE = 20, 0.25  # a run that is this far from its repeats, by both measures, has failed


def without_copies(runs: list[FoundRun]) -> list[FoundRun]:
    """A file that was joined to itself has lines that agree in everything. So, by chance, may rounded scores."""

    def content(run: FoundRun) -> tuple:
        return run.seed, run.name, run.loss, run.step, run.status, *run.amounts.values(), *run.others.values()

    # A log's copies were found by its whole curve.
    lines = [run for run in runs if not run.is_log]
    counts = Counter(map(content, lines))
    kept = dict.fromkeys(counts, 1)
    is_unnamed = lines and lines[0].seed is None and lines[0].name is None
    if is_unnamed and len(lines) - len(counts) <= 5 * _ties_by_chance([run.loss for run in lines if run.loss]):
        times = math.gcd(*counts.values())
        kept = {line: count // times for line, count in counts.items()}
    seen: Counter[tuple] = Counter()
    found = []
    for run in runs:
        seen[content(run)] += 1
        if run.is_log or seen[content(run)] <= kept[content(run)]:
            found.append(run)
    return found


def _ties_by_chance(scores: list[float]) -> float:
    if len(set(scores)) < 2:
        return 0
    last_digit = 10.0 ** -max(len(f"{score:.12f}".rstrip("0").partition(".")[2]) for score in scores)
    return math.comb(len(scores), 2) * last_digit / (max(scores) - min(scores))


def check_distinct(runs: list[FoundRun]) -> None:
    """One seed or one name, twice, is a sweep or a log and no repeat."""
    seen: dict[int | str, FoundRun] = {}
    for run in runs:
        key = run.name if run.seed is None else run.seed
        if key is None or run.status == "stopped early" or seen.setdefault(key, run) is run:
            continue
        first = seen[key]
        differing = ", ".join(repr(name) for name, value in run.others.items() if first.others.get(name) != value)
        raise InputError(
            f"{first.source} and {run.source} are both {'run' if run.seed is None else 'seed'} {key} of {run.arch!r}"
            + (f", and differ in {differing}" if differing else "")
            + "; choose lines with --where COLUMN=VALUE, or name a log's step with --column step=COLUMN"
        )


def mark_short(runs: list[FoundRun]) -> None:
    """A run is short if a repeat of it went further, unless it took all the steps that it was meant to."""
    longest = max(runs, key=lambda run: (run.step or 0) if run.status == "ok" else 0)
    for run in runs:
        meant = run.planned and longest.planned and run.planned != longest.planned
        if run.status == "ok" and run.step is not None and run.step * SAME < (longest.step or 0) and not meant:
            run.status = "stopped early"


def mark_failed(groups: list[list[FoundRun]], *, higher_is_better: bool) -> None:
    """A loss of exactly 0 was never measured, and a score far from all its repeats is no draw of their noise."""
    for group in groups:
        for run in group:
            if run.status == "ok" and run.loss == 0 and not higher_is_better:
                run.status = "failed"
    scores = [{run: run.loss for run in group if run.status == "ok" and run.loss is not None} for group in groups]
    steps = [abs(score - median(own.values())) for own in scores for score in own.values()]
    if sum(map(bool, steps)) < 3:
        return
    noise = sorted(filter(None, steps))[(sum(map(bool, steps)) - 1) // 2]
    usual = median(score for own in scores for score in own.values())
    for own in filter(None, scores):
        center = min(own.values(), key=lambda score: abs(score - usual))
        for run, score in own.items():
            if abs(score - center) > max(FAR_IN_NOISE * noise, FAR_IN_SCORE * abs(center)):
                run.status = "failed" if (score > center) == higher_is_better else "diverged"


def blew_up(run: FoundRun, *, higher_is_better: bool) -> bool:
    curve = run.curves.get("train_loss", None if higher_is_better else run.curves.get("loss"))
    return curve is not None and divergence.blew_up(curve.index, curve)
