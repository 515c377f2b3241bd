"""The options that every part of a model shares, and the layers that follow them."""

import inspect
import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from torch import Tensor, nn

from harness.registry import Count, Positive, Probability


@dataclass(frozen=True)
class Site:
    """Where a part sits. The backbone supplies `tokens` and `causal`; the rest are options."""

    tokens: int
    causal: bool
    _: KW_ONLY
    width: Count = 128
    depth: Count = 4
    block: tuple[str, ...] = ("attention", "mlp")
    wiring: str = "residual"
    norm: Literal["layer", "rms", "none"] = "layer"
    positions: Literal["rotary", "learned", "none"] = "rotary"
    bias: bool = False
    dropout: Probability = 0.0
    init_std: Positive = 0.02

    def linear(self, inputs: int, outputs: int, *, closes_branch: bool = False) -> nn.Linear:
        layer = nn.Linear(inputs, outputs, bias=self.bias)
        self.initialise(layer, closes_branch=closes_branch)
        return layer

    def initialise(self, layer: nn.Linear | nn.Conv1d, *, closes_branch: bool = False) -> None:
        """Normal weights; a branch's last layer is shrunk so that the sum over all sublayers keeps its size."""
        shrink = math.sqrt(self.depth * len(self.block)) if closes_branch else 1.0
        nn.init.normal_(layer.weight, std=self.init_std / shrink)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)

    def normaliser(self) -> nn.Module:
        if self.norm == "layer":
            return nn.LayerNorm(self.width, bias=self.bias)
        return nn.RMSNorm(self.width, eps=1e-6) if self.norm == "rms" else nn.Identity()


class Sublayer(nn.Module):
    """The branch F of the papers: pre-norm, mixer, dropout. Its wiring adds the skip path.

    A mixer maps [B, T, D] to [B, T, D]. Of the backbone's `extras` (a padding mask, an encoder's output) it
    receives those that its `forward` names.
    """

    def __init__(self, site: Site, mixer: nn.Module) -> None:
        super().__init__()
        self.norm = site.normaliser()
        self.mixer = mixer
        self.dropout = nn.Dropout(site.dropout) if site.dropout else None
        self.wanted = frozenset(inspect.signature(mixer.forward).parameters)

    def forward(self, x: Tensor, **extras: Any) -> Tensor:
        y = self.mixer(self.norm(x), **{name: value for name, value in extras.items() if name in self.wanted})
        return y if self.dropout is None else self.dropout(y)
