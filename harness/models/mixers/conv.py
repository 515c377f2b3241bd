"""The branch of a pre-activation ResNet block (He et al., 2016) along a sequence: two convolutions.

GELU and the stack's per-token norm replace ReLU and batch norm, whose statistics would leak the future.
"""

import torch.nn.functional as F
from torch import Tensor, nn

from harness.models.site import Site
from harness.registry import MIXERS, Count


@MIXERS.register("conv")
class Convolutions(nn.Module):
    def __init__(self, site: Site, *, kernel_size: Count = 3) -> None:
        super().__init__()
        self.first = nn.Conv1d(site.width, site.width, kernel_size, bias=site.bias)
        self.second = nn.Conv1d(site.width, site.width, kernel_size, bias=site.bias)
        site.initialise(self.first)
        site.initialise(self.second, closes_branch=True)
        self.padding = (kernel_size - 1, 0) if site.causal else ((kernel_size - 1) // 2, kernel_size // 2)

    def forward(self, x: Tensor) -> Tensor:
        hidden = F.gelu(self.first(F.pad(x.transpose(1, 2), self.padding)))  # [B, D, T]
        return self.second(F.pad(hidden, self.padding)).transpose(1, 2)
