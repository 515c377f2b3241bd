"""The size of a preset, without a suite."""

from pathlib import Path

from harness.errors import InputError, unknown
from harness.metrics.flops import forward_flops
from harness.metrics.params import count_params
from harness.models.geometry import Geometry
from harness.models.presets import PRESETS
from harness.runner.measure.counting import on_meta_or_cpu

DEFAULT_GEOMETRY = Geometry("tokens", vocab=256, context=32, causal=True)  # that of the default task


def count_preset(name: str) -> dict[str, int]:
    """Parameters, and forward FLOPs for one example of the preset's own input."""
    if name.lower() not in PRESETS:
        raise InputError(unknown("preset", name, PRESETS))
    preset = PRESETS[name.lower()]
    return on_meta_or_cpu(
        lambda model, inputs: {"params": count_params(model), "flops": forward_flops(model, inputs)},
        preset.options,
        preset.geometry or DEFAULT_GEOMETRY,
        1,
        Path(),
    )
