"""What is amiss with a row, in a few words."""

from collections import Counter, defaultdict

from harness.report.parts.conditions import is_external, is_pretrained
from harness.report.parts.words import clauses, listed, span
from harness.runs.table import Row

STATES = {
    "stopped early": "stopped early",
    "oom": "ran out of memory",
    "timeout": "timed out",
    "failed": "failed",
    None: "not run yet",
}
DRASTIC = 1.5  # a match that moves an option by this factor makes another architecture of it


def row_notes(row: Row) -> str:
    """All that stands beside a row of the comparison."""
    failed = listed(failed_metrics(row), 3)
    return clauses(_unlike_the_rest(row), lost_runs(row), lost_cells(row), failed and f"{failed} failed")


def lost_runs(row: Row) -> str:
    """What kept runs out of the row's statistics."""
    total, notes = len(row.runs), []
    diverged = row.runs_that("diverged")
    if diverged:
        steps = listed(sorted(run.step for run in diverged.values() if run.step is not None), 4)
        notes.append(f"{len(diverged)} of {total} diverged" + (steps and f" by step {steps}"))
    states: Counter[str | None] = Counter(run.status if run else None for run in row.runs.values())
    notes += [f"{states[state]} of {total} {text}" for state, text in STATES.items() if states[state]]
    if row.not_finite:
        notes.append(f"{span(row.not_finite.values())} of {total} not finite in {listed(row.not_finite, 3)}")
    if row.variant.tuned and row.variant.tuned.chosen is None:
        notes.append("no tuning trial finished")
    return clauses(*notes)


def legend_notes(rows: list[Row]) -> dict[str, str]:
    return {row.arch: lost_runs(row) for row in rows}


def lost_cells(row: Row) -> str:
    """What became of the counts and costs that are absent."""
    names = {"count": "count", "cost_count": "count", "cost": "cost cell"}
    notes = []
    for cell, record in row.cells:
        state = record.status if record else None
        if cell.role in names and state != "ok":
            notes.append(f"{names[cell.role]} {STATES.get(state, state)}")
    return clauses(*dict.fromkeys(notes))


def failed_metrics(row: Row) -> dict[str, list[str]]:
    """The errors of each metric that raised: one for each cell."""
    errors = defaultdict(list)
    for cell, record in row.cells:
        if record and cell.role != "tune":
            for metric, error in record.details.get("failed", {}).items():
                errors[metric].append(last_line(error))
    return dict(errors)


def last_line(error: str) -> str:
    return error.strip().rpartition("\n")[2][:200]


def _unlike_the_rest(row: Row) -> str:
    """How a row escapes the conditions that the caption gives."""
    if is_pretrained(row):
        return "pretrained, not trained here"
    lacks = listed(_unexpected_lacks(row), 16)
    return clauses(lacks and f"without the suite's {lacks}", _drastic_match(row), at_edge(row))


def _unexpected_lacks(row: Row) -> list[str]:
    """Another preset is expected to have other options; a user's model, or the baseline with a new part, is not."""
    if is_external(row):
        return row.variant.lacks
    if row.reference is None or row.variant.preset not in (None, row.reference.variant.preset):
        return []
    return [option for option in row.variant.lacks if option not in row.reference.variant.lacks]


def _drastic_match(row: Row) -> str:
    notes = []
    for match in row.variant.matched:
        if match.start and not 1 / DRASTIC < match.value / match.start < DRASTIC:
            notes.append(f"matched with {match.option} {span([match.value])}, from {span([match.start])}")
    return clauses(*notes)


def at_edge(row: Row) -> str:
    tuned = row.variant.tuned
    if tuned is None:
        return ""
    options = [*tuned.edges, "train.lr"] if tuned.at_edge else tuned.edges
    return f"{listed(key.partition('.')[2] or key for key in options)} at the edge of the grid" if options else ""


def uncached(row: Row) -> str:
    costs = (record for cell, record in row.cells if record and cell.role == "cost")
    return "generates without a cache" if any(record.details.get("cached") is False for record in costs) else ""
