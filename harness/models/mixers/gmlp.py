"""gMLP (Liu et al., 2021, arXiv 2105.08050).

    Z = GELU(x U);  Z1, Z2 = split(Z);  y = (Z1 * (W LN(Z2) + b)) V

The paper has no causal form. Here, as in other ports, W is zeroed above its diagonal and cropped to the input.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.models.site import Site
from harness.registry import MIXERS, Positive


class SpatialGatingUnit(nn.Module):
    def __init__(self, site: Site, channels: int) -> None:
        super().__init__()
        self.causal = site.causal
        self.norm = nn.LayerNorm(channels, bias=site.bias)
        # W near 0 and b = 1 make the unit start as the identity on Z1.
        self.weight = nn.Parameter(torch.empty(site.tokens, site.tokens).uniform_(-1e-3, 1e-3) / site.tokens)
        self.bias = nn.Parameter(torch.ones(site.tokens))

    def forward(self, z: Tensor) -> Tensor:
        tokens = z.shape[1]
        z1, z2 = z.chunk(2, -1)
        weight = self.weight[:tokens, :tokens]
        return z1 * ((weight.tril() if self.causal else weight) @ self.norm(z2) + self.bias[:tokens, None])


@MIXERS.register("gmlp")
class GatedMLP(nn.Module):
    def __init__(self, site: Site, *, expansion: Positive = 6.0) -> None:
        super().__init__()
        half = max(1, round(expansion * site.width / 2))
        self.up = site.linear(site.width, 2 * half)
        self.gate = SpatialGatingUnit(site, half)
        self.down = site.linear(half, site.width, closes_branch=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.gate(F.gelu(self.up(x))))
