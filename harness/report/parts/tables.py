"""Tables with a line for each row of the study, and a metric's value or a verdict as an item."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from harness.analysis.differences import mean
from harness.analysis.reasons import Reason
from harness.analysis.sentences import why
from harness.analysis.verdicts import Comparison
from harness.report.document import BLANK, Item, ReportTable, TableRow
from harness.report.parts.numbers import count, measured, mebibytes, option, plain
from harness.report.parts.words import arch_name, in_prose, metric_name, place_of
from harness.runs.table import Draw, Row, Study, axes
from harness.store.format import Role

LADDER = {"rung": "Rung", "tokens_per_param": "Tokens per parameter"}
INCOMPLETE = "† marks a count that is incomplete, and so a lower bound."

Items = dict[str, Item]


def row_table(name: str, caption: str, rows: Iterable[Row], items: Callable[[Row], Items], *roles: Role) -> ReportTable:
    """`roles` are those of the cells that the items come from."""
    return table_of(name, caption, [(row, items(row)) for row in rows], *roles)


def table_of(
    name: str, caption: str, lines: list[tuple[Row, Items]], *roles: Role, keys: list[str] | None = None
) -> ReportTable:
    """Each line opens with its row's label and point of the sweep: by default on every axis, or else on `keys`."""
    keys = axes(row for row, _ in lines) if keys is None else keys
    rows = []
    for row, items in sorted(lines, key=lambda line: place_of(line[0])):
        point = {key: option(row.point.get(key)) for key in keys}
        rows.append(TableRow({"Architecture": name_item(row)} | point | items, sources(row, *roles)))
    table = ReportTable(name, caption, rows, prose=("Notes",), headings=dict(LADDER))
    table.keys += sum(key in table.columns for key in keys)
    return table


def name_item(row: Row | None) -> Item:
    return Item(arch_name(row), label=row.arch) if row else BLANK


def sources(row: Row, *roles: Role) -> list[str]:
    return [cell.id for cell, record in row.cells if record and cell.role in roles]


def column_of(study: Study, metric: str) -> str:
    """The heading over `metric_item`."""
    return metric_name(study, metric) + (" (MiB)" if _in_bytes(study.draw(metric), metric) else "")


def metric_item(row: Row, metric: str) -> Item:
    if metric not in row.samples:
        return BLANK
    draw, value = row.draws[metric], row.exact(metric)
    if _in_bytes(draw, metric):
        return mebibytes(value)
    if draw is Draw.COUNT:
        return count(value) if metric.endswith("params") else flops_item(row, value)
    if draw is Draw.ONCE:
        return count(value) if isinstance(value, int) else plain(value)
    if draw is Draw.PROCESS and row.is_baseline and set(row.samples[metric].values()) == {1}:
        return Item("1", 1)
    return measured(mean(row, metric))


def _in_bytes(draw: Draw | None, metric: str) -> bool:
    return draw is Draw.ONCE and metric.partition(".")[0].endswith("_bytes")


def uncounted(row: Row) -> list[str]:
    """The operators that the row's FLOPs leave out."""
    counts = [record for cell, record in row.cells if record and cell.role in ("count", "cost_count")]
    return sorted({name for record in counts for name in record.details.get("uncounted", [])})


def flops_item(row: Row, flops: float | None) -> Item:
    item = count(flops)
    return replace(item, head=f"{item.head}†", flag="†") if flops is not None and uncounted(row) else item


def is_ratio(study: Study, metric: str) -> bool:
    return study.quantity(metric).scale == "log"


def difference_column(study: Study, metric: str) -> str:
    """Its name in CSV files and macros. `difference_label` is what a reader sees."""
    return "Ratio" if is_ratio(study, metric) else "Difference"


def difference_label(study: Study, metric: str) -> str:
    return f"{'Ratio of' if is_ratio(study, metric) else 'Difference in'} {in_prose(study, metric)}"


def difference_item(found: Comparison | None) -> Item:
    return measured(found.difference if found else None, signed=True)


def verdict_item(row: Row, found: Comparison | None) -> Item:
    if found is None and row.variant.confirmation and not row.is_baseline:
        return Item("reference")
    if found is None:
        return Item("baseline") if row.is_baseline else Item("no verdict", aside=f"({Reason.NO_PARTNER})")
    if found.reason is Reason.IDENTICAL:
        return Item("identical")
    if found.reason in (None, Reason.FEW_DRAWS):
        return Item(found.verdict)
    return Item(found.verdict, aside=f"({why(found)})")


def against_item(row: Row, rows: Iterable[Row]) -> Item:
    """Blank where all of `rows` have one reference, which the caption then names."""
    several = len({other.reference.arch for other in rows if other.reference}) > 1
    return name_item(row.reference) if several else BLANK
