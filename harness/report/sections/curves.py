"""The score over training, its difference to the reference's, and how soon each row reaches a target."""

from harness.analysis.comparable import obstacle
from harness.analysis.curves import curve_difference
from harness.analysis.findings import Findings
from harness.report.document import Block, Item, Panel, Plot, ReportTable
from harness.report.parts import conditions
from harness.report.parts.featured import featured, headline_rows, other_axes, points_shown
from harness.report.parts.marks import curve_caption, curve_marks, estimate_mark, guide, mean_and_seeds
from harness.report.parts.notes import legend_notes
from harness.report.parts.numbers import count, measured, plain
from harness.report.parts.tables import Items, table_of
from harness.report.parts.words import arch_names, in_prose, metric_name, reference_name, sentences
from harness.runs.table import Row, Study
from harness.suite.presentation import Axis

AXES: dict[Axis, str] = {"steps": "Step", "tokens": "Tokens", "flops": "Training FLOPs", "time": "Training time (s)"}
WIDE_RANGE = 8  # a loss that spans this factor gets a log axis


def blocks(findings: Findings) -> list[Block]:
    study = findings.study
    rows = [row for row in featured(study) if any(row.runs.values()) and not conditions.is_pretrained(row)]
    if study.loss is None or not rows:
        return []
    by_accuracy = findings.score and findings.score.metric in ("val_accuracy", "test_accuracy")
    name = "val_accuracy" if by_accuracy and study.has("val_accuracy") else study.curve
    found: list[Block] = []
    for axis in study.setup.report.curves:
        unknown = arch_names(
            row for row in rows if all(run.spent(axis, []) is None for run in row.runs.values() if run)
        )
        found.append(unknown and f"No curve against {axis} can be drawn for {unknown}: the runs lack that measure.")
        found.append(_score_plot(study, rows, name, axis))
        if study.setup.report.curve_differences:
            found.append(_difference_plot(study, rows, name, axis))
    return [*found, _training_plot(rows), _arrival_table(findings)]


def _score_plot(study: Study, rows: list[Row], name: str, axis: Axis) -> Plot:
    marks = curve_marks(rows, name, axis, start=1)  # the untrained model is so far off that it would flatten the rest
    values = [mark.y for mark in marks] or [1]
    is_wide = study.quantity(name).better == "lower" and max(values) > WIDE_RANGE * min(values)
    apart = arch_names(row for row in rows if row.reference and obstacle(row, row.reference, name))
    caption = curve_caption(
        rows,
        f"{metric_name(study, name)} over training: {mean_and_seeds(rows)}.",
        _clock(rows, axis),
        apart and f"Not comparable with {reference_name(rows)}: {apart}.",
    )
    panel = Panel(marks, AXES[axis], metric_name(study, name), y_log=is_wide)
    return Plot("loss" if axis == "steps" else f"loss_{axis}", caption, [panel], notes=legend_notes(rows))


def _clock(rows: list[Row], axis: Axis) -> str:
    machine = conditions.machine_name(rows[0])
    return f"Time is the steps times the time of one, on {machine}." if axis == "time" and machine else ""


def _difference_plot(study: Study, rows: list[Row], name: str, axis: Axis) -> Plot:
    marks = [guide("", 0)]
    for row in rows:
        marks += [estimate_mark(row.arch, "line", x, gap) for x, gap in curve_difference(row, name, axis).items()]
    label = f"Difference in {in_prose(study, name)}"
    caption = sentences(
        f"{label} to {reference_name(rows)}, where both have spent the same.",
        f"Bands are {conditions.level(study)} intervals at each point."
        if any(m.low is not None for m in marks)
        else "",
        "Ranks can change as the rate decays.",
        _clock(rows, axis),
        points_shown(rows),
    )
    return Plot(f"loss_difference_{axis}", caption, [Panel(marks, AXES[axis], label)])


def _training_plot(rows: list[Row]) -> Plot:
    panels = [
        Panel(curve_marks(rows, "train_loss", seeds=False), "Step", "Training loss"),
        Panel(curve_marks(rows, "grad_norm", log=True, seeds=False), "Step", "Gradient norm", y_log=True),
    ]
    opening = sentences(
        "Training loss: the mean in each stretch of steps, over the finished runs.",
        "The gradient norm is the largest in each stretch, before clipping." if panels[1].marks else "",
    )
    return Plot("training", curve_caption(rows, opening), panels, notes=legend_notes(rows))


def _arrival_table(findings: Findings) -> ReportTable:
    study = findings.study

    def items(row: Row) -> Items:
        arrival = findings.arrivals[row]
        found = {
            "Target": plain(arrival.target),
            "Runs that reach it": Item(f"{arrival.reached} of {arrival.runs}"),
        }
        for axis, label in AXES.items():
            spent = arrival.spent.get(axis)
            found[label] = measured(spent) if axis in ("steps", "time") else count(spent.value if spent else None)
        return found

    rows = [row for row in headline_rows(findings) if row in findings.arrivals]
    chosen = "" if study.setup.target is not None else " It is the worst final value in the rows that lost no seed."
    caption = (
        f"What a run has spent when its {in_prose(study, study.curve)} first reaches the target.{chosen}"
        f" Means over runs, with {conditions.level(study)} intervals."
    )
    return table_of("target", caption, [(row, items(row)) for row in rows], "train", keys=other_axes(findings))
