"""The score against each cost, with the Pareto fronts."""

from collections.abc import Callable

from harness.analysis.comparable import obstacle
from harness.analysis.diagnostics import pareto_front
from harness.analysis.differences import mean
from harness.analysis.findings import Findings
from harness.analysis.verdicts import is_early, is_sound
from harness.report.document import Block, Mark, Panel, Plot
from harness.report.parts import conditions
from harness.report.parts.marks import estimate_mark
from harness.report.parts.notes import lost_runs
from harness.report.parts.numbers import mebibytes
from harness.report.parts.tables import uncounted
from harness.report.parts.words import arch_names, metric_name, sentences
from harness.report.sections.costs import baseline_of, typical
from harness.runs.table import Row

SAME_COST = 1.05  # costs within this ratio are matched, and a front would rank their rounding


def _steady_step_ms(row: Row) -> float | None:
    """The baseline's time, times the interleaved ratio: a machine drifts between cells, and the ratio does not."""
    ratio, baseline_ms = typical(row, "step_ratio"), typical(baseline_of(row), "step_ms")
    return ratio * baseline_ms if ratio and baseline_ms else typical(row, "step_ms")


COSTS: dict[str, Callable[[Row], float | None]] = {
    "Parameters": lambda row: row.exact("params"),
    "Training FLOPs": lambda row: row.training_flops,
    "Step (ms)": _steady_step_ms,
    "Peak memory (MiB)": lambda row: mebibytes(row.exact("peak_bytes")).value,
}


def blocks(findings: Findings) -> list[Block]:
    study, metric = findings.study, findings.score.metric if findings.score else ""
    better, label = study.quantity(metric).better, metric_name(study, metric)
    rows = [row for row in study.rows if row.runs and metric in row.samples and not conditions.is_pretrained(row)]
    first = max(rows, key=lambda row: row.is_baseline, default=None)
    means = {row: mean(row, metric) for row in rows if first and not obstacle(row, first, metric)}
    scores = {row: score for row, score in means.items() if score}
    if better is None or len(scores) < 2:
        return []
    ranked = [row for row in scores if is_sound(row, metric) and not is_early(row.reference or row, metric)]
    sign, panels = -1 if better == "higher" else 1, []
    for name, cost_of in COSTS.items():
        costs = {row: cost_of(row) or 0 for row in scores if cost_of(row)}
        if len(costs) < 2 or max(costs.values()) < SAME_COST * min(costs.values()):
            continue
        front = pareto_front({row: (costs[row], sign * scores[row].value) for row in ranked if row in costs})
        marks = [Mark("Pareto front", "front", costs[row], scores[row].value) for row in front]
        marks += [estimate_mark(row.arch, "dot", cost, scores[row]) for row, cost in costs.items()]
        panels.append(Panel(marks, name, label, x_log=True))
    shape = conditions.other_shape(study.rows) if study.has("step_ms") or study.has("peak_bytes") else ""
    apart = arch_names(row for row in rows if row not in scores)
    caption = sentences(
        f"{label} against cost, with {conditions.level(study)} intervals where there are several runs.",
        "Fronts are of the means, so a place on one need not be resolved." if ranked else "",
        shape and f"Time and memory are at {shape}, not as trained.",
        "Some FLOP counts are incomplete, and so lower bounds." if any(map(uncounted, scores)) else "",
        apart and f"Left out, as not comparable: rows of {apart}.",
    )
    notes = {row.arch: lost_runs(row) for row in scores if row.runs_that("diverged")}
    return [Plot("quality_cost", caption, panels, notes=notes, columns=2)]
