"""The position-wise feed-forward network (Vaswani et al., 2017), with GELU."""

import torch.nn.functional as F
from torch import Tensor, nn

from harness.models.site import Site
from harness.registry import MIXERS, Positive


@MIXERS.register("mlp")
class FeedForward(nn.Module):
    def __init__(self, site: Site, *, expansion: Positive = 4.0) -> None:
        super().__init__()
        hidden = max(1, round(expansion * site.width))
        self.up = site.linear(site.width, hidden)
        self.down = site.linear(hidden, site.width, closes_branch=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(F.gelu(self.up(x)))
