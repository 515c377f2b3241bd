"""archbench's own records, as a table of runs."""

import math
from statistics import geometric_mean, median

from harness.runs.divergence import with_divergence
from harness.runs.readings import readings, with_ratios
from harness.runs.table import Draw, Row, Run, Setup, Study
from harness.store.folder import Results
from harness.store.format import CellRef, Manifest, Quantity, Record, Series
from harness.suite.presentation import Axis


def read_results(results: Results) -> Study:
    """Quality is that of the newest manifest that trained, with any seeds that another machine added."""
    results = Results(results.manifests, {cell: with_divergence(record) for cell, record in results.records.items()})
    setups = [_setup(manifest, results.manifests) for manifest in results.manifests]
    machines = [_rows(setup, manifest, results) for setup, manifest in zip(setups, results.manifests, strict=True)]
    source = next((index for index, rows in enumerate(machines) if any(map(_has_trained, rows))), 0)
    manifest = results.manifests[source]
    rows = _rows(setups[source], manifest, results)
    for other, others in zip(results.manifests, machines, strict=True):
        if other is not manifest and other.machine.device == manifest.machine.device:
            _join_seeds(rows, others)
    for table in (rows, *machines):
        _fill(table)
    return Study(setups[source], rows, _loss(setups[source], rows), machines=machines)


def _setup(manifest: Manifest, newest_first: list[Manifest]) -> Setup:
    """Claims and presentation are the newest manifest's, since they change no run."""
    quantities: dict[str, Quantity] = {}
    for other in newest_first:
        quantities |= {name: quantity for name, quantity in other.quantities.items() if name not in quantities}
    return Setup(
        name=manifest.suite,
        baseline=manifest.baseline,
        quantities=with_ratios(quantities),
        metrics=manifest.metrics,
        title=manifest.title,
        description=manifest.description,
        analysis=manifest.analysis,
        report=newest_first[0].report,
        claims=newest_first[0].claims,
        seeds=manifest.seeds,
        machine=manifest.machine,
        left_out=manifest.left_out,
        source=manifest.source,
        code=manifest.code,
    )


def _rows(setup: Setup, manifest: Manifest, results: Results) -> list[Row]:
    rows = []
    for variant in manifest.variants:
        cells = [(cell, results.records.get(cell.id)) for cell in variant.cells]
        row = Row(setup, variant.arch, variant.point, variant=variant, cells=cells)
        row.doubts, row.notes = variant.doubts, variant.notes
        rows.append(row)
    for row in rows:
        if row.variant.baseline is not None:
            row.reference = rows[row.variant.baseline]
    return rows


def _trainings(row: Row) -> list[tuple[CellRef, Record]]:
    return [(cell, record) for cell, record in row.cells if cell.role == "train" and record]


def _has_trained(row: Row) -> bool:
    return bool(_trainings(row))


def _join_seeds(rows: list[Row], others: list[Row]) -> None:
    """Take the seeds that another machine ran of the very same variants."""
    by_key = {other.key: other for other in others}
    for row in rows:
        other = by_key.get(row.key)
        parts = ("model", "task", "train", "data", "tuned")
        if other is None or any(getattr(row.variant, part) != getattr(other.variant, part) for part in parts):
            continue
        ran = {cell.seed for cell, _ in _trainings(row)}
        new = {cell.seed: (cell, record) for cell, record in _trainings(other) if cell.seed not in ran}
        kept = [(cell, record) for cell, record in row.cells if cell.role != "train" or cell.seed not in new]
        row.cells = [*kept, *new.values()]


def _fill(rows: list[Row]) -> None:
    for row in rows:
        _read_counts_and_costs(row)
    for row in rows:
        count = row.record("count")
        row.params = (count and count.values.get("params")) or sum(group.params for group in row.variant.groups) or None
        row.training_tokens, row.training_flops = _tokens(row), _flops(row)
        row.training_seconds = _timed_seconds(row)
    # Curves against time share one clock: the cost cells if every row has them, or else one machine's runs.
    timed = all(row.training_seconds for row in rows)
    for row in rows:
        seconds = geometric_mean(row.training_seconds) if timed else _seconds_on_own_machine(row)
        for cell, record in row.cells:
            if cell.role == "train":
                row.runs[cell.seed or 0] = _run(row, cell, record, seconds) if record else None


def _read_counts_and_costs(row: Row) -> None:
    for cell, record in row.cells:
        if cell.role not in ("count", "cost_count", "cost") or record is None or record.status != "ok":
            continue
        for name, draw, values, _ in readings(row.setup, row.variant, cell, record):
            known = [value for value in values if value is not None]
            if not known:
                continue
            if draw is Draw.PROCESS:
                row.timings[name] = known
            else:
                (row.counts if draw is Draw.COUNT else row.costs)[name] = known[0]
    count = row.record("cost_count", "count")
    if count and "flops_forward" in row.counts:
        row.counts["macs"] = row.counts["flops_forward"] / 2 / count.spec.get("batch", 1)


def _run(row: Row, cell: CellRef, record: Record, seconds: float | None) -> Run:
    steps = row.variant.train.get("steps", 0)
    totals: dict[Axis, float | None] = {"tokens": row.training_tokens, "flops": row.training_flops, "time": seconds}
    return Run(
        source=cell.id,
        status=record.status,
        values={reading.metric: reading.values[-1] for reading in readings(row.setup, row.variant, cell, record)},
        series=record.series,
        step=record.details.get("diverged_at") if record.status == "diverged" else steps,
        seconds=record.details.get("step_s", 0) * steps or None,
        progress={axis: Series(step=[0, steps], value=[0, total]) for axis, total in totals.items() if total and steps},
        details=record.details,
    )


def _tokens(row: Row) -> float | None:
    factors = [row.setting(key) for key in ("train.steps", "train.batch", "task.context")]
    return math.prod(factors) if row.setting("task.kind") in ("lm", "mlm") and all(factors) else None


def _flops(row: Row) -> float | None:
    count = row.record("count")
    per_step = count.values.get("flops_train") if count and not count.details.get("uncounted") else None
    if not per_step or "steps" not in row.variant.train:
        return None
    return float(per_step * row.variant.train["steps"])


def _timed_seconds(row: Row) -> list[float]:
    """From cost cells of the shape that trains: the baseline's step times the interleaved ratio, which drifts least.

    The runs' own times never stand in for these, since runs share the machine.
    """
    variant = row.variant
    trained = variant.train | variant.task | variant.model | (variant.model.get("options") or {})
    other_shape = any(v and trained.get(key) != v for key, v in variant.cost_shape.items() if key != "threads")
    if other_shape or row.record("cost_count") or "step_ms" not in row.timings or not variant.train.get("steps"):
        return []
    baseline, step_ms = row.baseline, row.timings["step_ms"]
    if row.reference and baseline.is_baseline and "step_ratio" in row.timings and "step_ms" in baseline.timings:
        step_ms = [ratio * geometric_mean(baseline.timings["step_ms"]) for ratio in row.timings["step_ratio"]]
    return [ms / 1000 * variant.train["steps"] for ms in step_ms]


def _seconds_on_own_machine(row: Row) -> float | None:
    step_s = [
        record.details["step_s"]
        for _, record in _trainings(row)
        if record.details.get("step_s") and record.provenance.machine.key == getattr(row.setup.machine, "key", None)
    ]
    return median(step_s) * row.variant.train.get("steps", 0) if step_s else None


def _loss(setup: Setup, rows: list[Row]) -> str | None:
    if "loss" not in setup.metrics or not any(row.runs for row in rows):
        return None
    return "test_loss" if any("test_loss" in row.samples for row in rows) else "val_loss"
