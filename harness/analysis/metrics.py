"""The named metrics that a record holds, and how each is read."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from harness.store.format import CellRef, Manifest, Record, Variant

GAINS = ("gain_forward", "gain_backward", "spectral_norm", "min_singular_value")
COUNTS = ("params", "cost_params", "flops_forward", "flops_train", "trained_flops_forward", "trained_flops_train")
MEMORY = ("weight_bytes", "gradient_bytes", "optimizer_bytes", "activation_bytes", "peak_bytes", "inference_peak_bytes")
TIMES = ("step_ms", "tokens_per_s", "step_ratio", "inference_ms", "inference_tokens_per_s", "inference_ratio")
LOSSES = ("train_loss", "val_loss", "test_loss", "grad_norm", "resumed_at")
SCORES = ("val_accuracy", "test_accuracy", "bleu", "chrf", "val_bits_per_byte", "test_bits_per_byte")

EXACT = {*COUNTS, *MEMORY, "macs", "tokens", "matmul_peak_flops_per_s"}  # the same on every repeat, or measured once
LOG_SCALE = {*GAINS, *TIMES, "jacobian_norm", "sinkhorn_error"}  # they vary by factors

# The word of a suite's `metrics` that asks for each. Users' own metrics are in a record only if they were asked for.
DECLARED_BY = {
    **{name: "params" if name.endswith("params") else "flops" for name in COUNTS},
    **dict.fromkeys(MEMORY, "memory"),
    **dict.fromkeys((*TIMES, "tokens", "matmul_peak_flops_per_s"), "throughput"),
    **dict.fromkeys((*LOSSES, *SCORES), "loss"),
    **dict.fromkeys((*GAINS, "sinkhorn_error"), "gain"),
    "jacobian_norm": "stability",
}


class Reading(NamedTuple):
    metric: str
    values: Sequence[float | None]
    steps: Sequence[int] | None = None


def higher_is_better(metric: str) -> bool:
    return metric in ("bleu", "chrf", "min_singular_value") or metric.endswith(("accuracy", "_per_s", "_score"))


def readings(manifest: Manifest, variant: Variant, cell: CellRef, record: Record) -> list[Reading]:
    """The declared metrics of one cell, under the names of the tidy table. A cell that failed has one, left empty."""
    if record.kind == "cost":
        found = _costs(cell, record, is_baseline=variant.arch == manifest.baseline)
    else:
        found = (_counts if record.kind == "count" else _training)(variant, cell, record)
    if cell.role in ("tune", "match"):
        return [reading._replace(metric=f"{cell.role}_{reading.metric}") for reading in found]
    kept = [r for r in found if r.metric not in DECLARED_BY or DECLARED_BY[r.metric] in manifest.metrics]
    if record.status != "ok" and not kept:
        usual = {"count": COUNTS, "train": ("val_loss", *GAINS), "cost": ("step_ms", "peak_bytes")}[record.kind]
        return [Reading(next((name for name in usual if DECLARED_BY[name] in manifest.metrics), usual[0]), [None])]
    return kept


def _counts(variant: Variant, cell: CellRef, record: Record) -> Iterator[Reading]:
    two_shapes = {"count", "cost_count"} <= {other.role for other in variant.cells}
    for name, value in record.values.items():
        if two_shapes and cell.role == "count" and name != "params":
            name = f"trained_{name}"
        elif two_shapes and cell.role == "cost_count" and name == "params":
            name = "cost_params"
        yield Reading(name, [value])


def _training(variant: Variant, cell: CellRef, record: Record) -> Iterator[Reading]:
    series = {name: curve for name, curve in record.series.items() if curve.step}
    for name, curve in series.items():
        yield Reading(name, curve.value, curve.step)
    last = max((curve.step[-1] for curve in series.values()), default=variant.train.get("steps"))
    for name, value in record.values.items():
        if name not in series:
            yield Reading(name, [value], None if last is None else [last])
    if (step := record.details.get("diverged_at")) is not None:
        yield Reading("diverged_at", [step], [step])
    elif cell.role == "tune" and not series:
        yield Reading("val_loss", [None])


def _costs(cell: CellRef, record: Record, *, is_baseline: bool) -> Iterator[Reading]:
    for name, value in record.values.items():
        yield Reading(name, [value])
    for phase, rate in (("step", "tokens_per_s"), ("inference", "inference_tokens_per_s")):
        times_ms = record.samples.get(f"{phase}_ms")
        if not times_ms:
            continue
        yield Reading(f"{phase}_ms", times_ms)
        if tokens := record.values.get("tokens"):
            yield Reading(rate, [1000 * tokens / ms for ms in times_ms])
        if baseline_ms := record.samples.get(f"baseline_{phase}_ms"):
            yield Reading(f"{phase}_ratio", [ms / base for ms, base in zip(times_ms, baseline_ms, strict=True)])
        elif is_baseline:
            yield Reading(f"{phase}_ratio", [1.0] * len(times_ms))
    if cell.role == "match" and record.status != "ok":
        yield Reading("step_ms", [None])
