"""The options that every part of a model shares, and the layers that follow them."""

import inspect
import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from torch import Tensor, nn

from harness.errors import InputError
from harness.models.layers import Affine, BatchNorm, LayerScale, StochasticDepth
from harness.registry import Count, Positive, Probability


@dataclass(frozen=True)
class Site:
    """Where a part sits. The backbone and the wiring supply the positional fields; the rest are options."""

    tokens: int
    causal: bool
    padded: bool = False  # some tokens are padding, which a `mask` marks
    decoder: bool = False  # an encoder's output arrives as `memory`
    side: int = 0  # where the tokens are a square grid, its side
    staged: bool = False  # in a convolutional backbone, where a stack may change the width and the grid
    inputs: int = 0  # for mixers with `resizes`: channels in, channels out (both `width` if 0), and the stride
    outputs: int = 0
    stride: int = 1
    skips: bool = True  # False where the signal has no way round a branch
    span: tuple[float, float] = (0.0, 1.0)  # the share of the model's depth at this stack's start and end
    _: KW_ONLY
    width: Count = 128
    depth: Count = 4
    block: tuple[str, ...] = ("attention", "mlp")
    wiring: str = "residual"
    norm: Literal["layer", "rms", "batch", "affine", "none"] = "layer"
    positions: Literal["auto", "rotary", "learned", "sinusoidal", "none"] = "auto"
    bias: bool = False
    dropout: Probability = 0.0
    stochastic_depth: Probability = 0.0
    layer_scale: Positive | None = None
    init_std: Positive | Literal["fan-in"] = 0.02

    def __post_init__(self) -> None:
        if not self.block:
            raise InputError("block is empty; name at least one mixer")
        if self.norm == "batch" and (self.causal or self.padded):
            raise InputError("norm 'batch' pools statistics over tokens, so it would leak future tokens or padding")
        if self.stochastic_depth and not self.skips:
            raise InputError(f"stochastic_depth needs a skip path, and wiring {self.wiring!r} has none")

    @property
    def embedding_std(self) -> float:
        return self.std(1)  # a lookup reads one row

    def std(self, fan_in: int) -> float:
        """Of weights that sum `fan_in` inputs. With "fan-in" they keep their inputs' variance, at any width."""
        return fan_in**-0.5 if self.init_std == "fan-in" else self.init_std

    def linear(self, inputs: int, outputs: int, *, closes_branch: bool = False) -> nn.Linear:
        layer = nn.Linear(inputs, outputs, bias=self.bias)
        self.initialise(layer, closes_branch=closes_branch)
        return layer

    def initialise(self, layer: nn.Linear | nn.Conv1d, *, closes_branch: bool = False) -> None:
        """Normal weights; a branch's last layer is shrunk so that the sum over all sublayers keeps its size.

        Without skips, small weights would bury the signal under the norms' epsilon, so each layer keeps its variance.
        """
        shrink = math.sqrt(self.depth * len(self.block)) if closes_branch else 1.0
        fan_in = math.prod(layer.weight.shape[1:])
        std = self.std(fan_in) / shrink if self.skips else fan_in**-0.5
        nn.init.normal_(layer.weight, std=std)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)

    def normaliser(self, width: int | None = None) -> nn.Module:
        width = width or self.width
        match self.norm:
            case "layer":
                return nn.LayerNorm(width, bias=self.bias)
            case "rms":
                return nn.RMSNorm(width, eps=1e-6)
            case "batch":
                return BatchNorm(width)
            case "affine":
                return Affine(width)
        return nn.Identity()


class Sublayer(nn.Module):
    """The branch F of the papers: pre-norm, mixer, then any scale and dropout. Its wiring adds the skip path.

    A mixer maps [B, T, D] to [B, T, D]. Of the backbone's `extras` (a padding mask, an encoder's output) it
    receives those that its `forward` names.
    """

    def __init__(self, site: Site, mixer: nn.Module) -> None:
        super().__init__()
        self.norm = site.normaliser()
        self.mixer = mixer
        self.outputs = site.outputs if site.outputs and getattr(mixer, "resizes", False) else site.width
        closing: list[nn.Module] = []
        if site.layer_scale:
            closing.append(LayerScale(self.outputs, site.layer_scale))
        if site.dropout:
            closing.append(nn.Dropout(site.dropout))
        if site.stochastic_depth:
            closing.append(StochasticDepth(site.stochastic_depth))
        self.closing = nn.Sequential(*closing) if closing else None
        self.wanted = frozenset(inspect.signature(mixer.forward).parameters)

    def forward(self, x: Tensor, **extras: Any) -> Tensor:
        y = self.mixer(self.norm(x), **{name: value for name, value in extras.items() if name in self.wanted})
        return y if self.closing is None else self.closing(y)

    def take_norm(self) -> nn.Module:
        """Remove the pre-norm and return it, for a wiring that normalises elsewhere."""
        norm, self.norm = self.norm, nn.Identity()
        return norm
