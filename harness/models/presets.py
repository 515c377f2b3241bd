"""Presets: named sets of options. A suite's `[model]` table and an architecture's own keys override them."""

from dataclasses import dataclass
from typing import Any

from harness.models.geometry import Geometry


@dataclass(frozen=True)
class Preset:
    summary: str
    options: dict[str, Any]
    cite: tuple[str, ...]  # keys of the report's bibliography
    geometry: Geometry | None = None  # a published model's own input, for counting it without a task


PRESETS = {
    "transformer": Preset("Pre-norm Transformer with rotary positions", {}, ("vaswani2017",)),
    "gmlp": Preset("gMLP: spatial gating in place of attention", {"block": ("gmlp",)}, ("liu2021",)),
    "resnet": Preset("Residual blocks of convolutions", {"block": ("conv",)}, ("he2016",)),
    "denseformer": Preset("Depth-weighted averages of blocks", {"wiring": "denseformer"}, ("pagliardini2024",)),
    "hc": Preset("Hyper-connections", {"wiring": "hc"}, ("zhu2024",)),
    "mhc": Preset("Manifold-constrained hyper-connections", {"wiring": "mhc"}, ("xie2025",)),
}
