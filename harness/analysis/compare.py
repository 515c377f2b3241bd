"""The regression gate: new results against stored ones, paired by label and seed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from harness.analysis.metrics import COUNTS, DECLARED_BY
from harness.analysis.stats import Estimate, estimate, unpaired
from harness.analysis.study import Entry, Study
from harness.store.folder import Results

MEMORY_LIMIT, LOSS_LIMIT, TIME_LIMIT = 0.02, 0.01, 0.10

Outcome = Literal["regression", "ok", "not compared"]


class Check(NamedTuple):
    label: str
    what: str
    outcome: Outcome
    stored: str = ""
    new: str = ""
    note: str = ""


@dataclass(frozen=True)
class Gate:
    suite: str
    checks: list[Check]

    def having(self, outcome: Outcome) -> list[Check]:
        return [check for check in self.checks if check.outcome == outcome]

    @property
    def failed(self) -> bool:
        return bool(self.having("regression")) or not self.having("ok")


def compare(new: Results, stored: Results) -> Gate:
    """Check the newest manifest of `new`. Stored results from its own kind of machine are preferred."""
    machine = new.manifests[0].machine
    now = Study(Results(new.manifests[:1], new.records)).entries
    nearest = sorted(stored.manifests, key=lambda m: (m.machine.key != machine.key, m.machine.device != machine.device))
    before: dict[tuple[str, str], Entry] = {}
    for entries in Study(Results(nearest, stored.records)).machines:
        before = {entry.key: entry for entry in entries} | before
    checks = []
    for entry in now:
        old = before.pop(entry.key, None)
        if old is None:
            checks.append(Check(entry.label, "label", "regression", note="absent from the stored results"))
        else:
            checks += [*_cells(entry, old), *_counts(entry, old), *_costs(entry, old), *_loss(entry, old)]
    checks += [Check(old.label, "label", "not compared", note="only in the stored results") for old in before.values()]
    return Gate(new.manifests[0].suite, checks)


def _cells(new: Entry, old: Entry) -> Iterator[Check]:
    """Cells that no longer finish. Tuning trials may diverge: they are there to find the edge."""
    was = {(cell.role, cell.seed): record.status for cell, record in old.cells if record}
    for cell, record in new.cells:
        status, before = record.status if record else "not run", was.get((cell.role, cell.seed))
        if status != "ok" and cell.role not in ("tune", "match"):
            known = before == status or (status == "diverged" and before != "ok")
            what = f"{cell.role} cell" + ("" if cell.seed is None else f", seed {cell.seed}")
            yield Check(new.label, what, "not compared" if known else "regression", before or "absent", status)


def _one_sided(new: Entry, old: Entry, metric: str) -> Iterator[Check]:
    if metric in new.samples and metric not in old.samples:
        yield Check(new.label, metric, "not compared", note="not in the stored results")
    elif metric in old.samples and metric not in new.samples:
        asked = DECLARED_BY[metric] in new.manifest.metrics
        yield Check(new.label, metric, "not compared", note="not in the new results" if asked else "not asked for")


def _data(entry: Entry) -> object:
    return (entry.variant.data or {}).get("sha256")


def _counts(new: Entry, old: Entry) -> Iterator[Check]:
    def shape(entry: Entry) -> object:
        record = entry.record("count", "cost_count")
        return record and record.resolved.get("geometry")

    for metric in COUNTS:
        ours, theirs = new.exact(metric), old.exact(metric)
        if ours is None or theirs is None:
            yield from _one_sided(new, old, metric)
        elif ours != theirs and _data(new) != _data(old) and shape(new) != shape(old):
            yield Check(new.label, metric, "not compared", note="other data, of another shape")
        else:
            yield Check(new.label, metric, "ok" if ours == theirs else "regression", f"{theirs:,}", f"{ours:,}")


def _costs(new: Entry, old: Entry) -> Iterator[Check]:
    here, there = new.manifest.machine, old.manifest.machine
    for metric in ("peak_bytes", "inference_peak_bytes"):
        ours, theirs = new.exact(metric), old.exact(metric)
        if ours is None or theirs is None:
            yield from _one_sided(new, old, metric)
        elif here.device != there.device:
            yield Check(new.label, metric, "not compared", note=f"stored on {there.device}")
        else:
            worse = ours > theirs * (1 + MEMORY_LIMIT)
            growth = f"{ours / theirs - 1:+.1%}" if theirs else ""
            yield Check(new.label, metric, "regression" if worse else "ok", f"{theirs:,}", f"{ours:,}", growth)
    for metric in ("step_ratio", "inference_ratio") if new.baseline else ():
        now, before = new.estimate(metric), old.estimate(metric)
        if now is None or before is None:
            yield from _one_sided(new, old, metric)
        elif here.key != there.key or new.variant.cost_shape.get("threads") != old.variant.cost_shape.get("threads"):
            yield Check(new.label, metric, "not compared", note=f"stored on other hardware or threads: {there.name}")
        elif new.manifest.baseline != old.manifest.baseline:
            yield Check(new.label, metric, "not compared", note="stored against another baseline")
        elif (change := unpaired(now, before)).interval is None:
            yield Check(new.label, metric, "not compared", note="one process gives no interval")
        else:
            worse = change.interval[0] > 1 and change.value > 1 + TIME_LIMIT
            values = f"{before.value:.3f}", f"{now.value:.3f}", f"times {_spread(change)}"
            yield Check(new.label, metric, "regression" if worse else "ok", *values)


def _loss(new: Entry, old: Entry) -> Iterator[Check]:
    metric = "test_loss" if "test_loss" in new.samples and "test_loss" in old.samples else "val_loss"
    if metric not in new.samples or metric not in old.samples:
        yield from _one_sided(new, old, metric)
        return
    ours, theirs = new.samples[metric], old.samples[metric]
    seeds = [seed for seed in ours if seed in theirs]
    change = estimate((ours[seed] - theirs[seed] for seed in seeds), new.manifest.analysis.alpha)
    if _data(new) != _data(old) or new.setting("task.tokenizer") != old.setting("task.tokenizer"):
        yield Check(new.label, metric, "not compared", note="other data or tokenizer")
    elif change is None:
        yield Check(new.label, metric, "not compared", note="no seed in common")
    else:
        before = sum(theirs[seed] for seed in seeds) / len(seeds)
        # One seed has no interval; letting it pass would make a gate that cannot fail.
        worse = change.value > LOSS_LIMIT * abs(before) and (change.interval is None or change.interval[0] > 0)
        note = f"change {_spread(change)}" + (", from one seed" if change.interval is None else "")
        values = f"{before:.4f}", f"{before + change.value:.4f}", note
        yield Check(new.label, metric, "regression" if worse else "ok", *values)


def _spread(change: Estimate) -> str:
    return f"{change.value:.3g}" + (" [{:.3g}, {:.3g}]".format(*change.interval) if change.interval else "")
