"""The test behind each verdict, and the differences as a figure."""

from harness.analysis.findings import Findings
from harness.analysis.sentences import why
from harness.analysis.verdicts import Comparison
from harness.report.document import BLANK, Block, Item, Panel, Plot, ReportTable
from harness.report.parts import conditions
from harness.report.parts.featured import headline_name, headline_rows
from harness.report.parts.marks import estimate_mark, guide
from harness.report.parts.numbers import words
from harness.report.parts.tables import (
    Items,
    against_item,
    difference_column,
    difference_item,
    difference_label,
    is_ratio,
    row_table,
)
from harness.report.parts.words import arch_names, counted, reference_name, sentences
from harness.runs.table import Row

MOST_LINES = 24


def blocks(findings: Findings) -> list[Block]:
    return [_table(findings, findings.score.metric), difference_plot(findings)] if findings.score else []


def _table(findings: Findings, metric: str) -> ReportTable:
    study, rows, analysis = findings.study, list(findings.comparisons), findings.study.setup.analysis

    def items(row: Row) -> Items:
        found = findings.comparisons[row]
        return {
            "Against": against_item(row, rows),
            "Runs": Item(f"{len(row.finished)} and {len(found.against.finished)}"),
            "Test": words(_test(found)),
            difference_column(study, metric): difference_item(found),
            "Adjusted p": _p_value(found.p_adjusted),
            "Verdict": Item(found.verdict),
            "Notes": words(why(found)),
        }

    caption = sentences(
        f"Each row against {reference_name(rows)}, with {conditions.widened(study)}"
        + (
            f" and for {counted(len(analysis.looks), 'interim analysis', 'interim analyses')}."
            if analysis.looks
            else "."
        ),
        f"Differences within ±{analysis.margin:g} are equivalent." if analysis.margin else "",
        conditions.fairness(study.rows),
    )
    table = row_table("verdicts", caption, rows, items, "train")
    table.headings[difference_column(study, metric)] = difference_label(study, metric)
    return table


def _test(found: Comparison) -> str:
    if found.difference is None or not found.difference.error:
        return ""
    return "paired" if found.difference.paired else "unpaired"


def _p_value(p: float | None) -> Item:
    return BLANK if p is None else Item("<0.001" if p < 0.001 else f"{p:.3f}", p)


def difference_plot(findings: Findings) -> Plot:
    """At the largest size and budget."""
    if findings.score is None:
        return Plot("differences", "", [])
    study, metric = findings.study, findings.score.metric
    rows = [row for row in headline_rows(findings) if row in findings.comparisons][:MOST_LINES]
    marks = [guide("", float(is_ratio(study, metric)))]
    for row in rows:
        difference = findings.comparisons[row].difference
        if difference:
            marks.append(estimate_mark(row.arch, "dot", headline_name(findings, row), difference))
    label, ranged = difference_label(study, metric), any(mark.low is not None for mark in marks)
    where = " at the largest size and budget" if any(len(ladder.rows) > 1 for ladder in findings.ladders) else ""
    caption = f"{label} to {reference_name(rows)}{where}" + (f", with {conditions.widened(study)}." if ranged else ".")
    left_out = arch_names(row for row in rows if findings.comparisons[row].difference is None)
    caption += left_out and f" Left out, with no verdict: {left_out}."
    ranks = any(found.verdict in ("better", "worse") for found in findings.comparisons.values())
    panel = Panel(
        marks, "", label, y_log=is_ratio(study, metric), better=study.quantity(metric).better if ranks else None
    )
    return Plot("differences", caption, [panel], "intervals")
