"""Squeeze-and-excitation (Hu et al., 2018, arXiv 1709.01507), at the end of a ResNet branch.

    u = branch(x);  y = u * sigmoid(W2 ReLU(W1 mean(u) + b1) + b2)

The branch is `conv2d-pair` on a grid of tokens, and `conv` on a sequence.
"""

from torch import Tensor, nn

from harness.errors import InputError
from harness.models.mixers.conv import Convolutions
from harness.models.mixers.conv2d import ConvolutionPair
from harness.models.site import Site
from harness.registry import MIXERS, Count


@MIXERS.register("squeeze-excite")
class SqueezeExcite(nn.Module):
    def __init__(self, site: Site, *, kernel_size: Count = 3, reduction: Count = 16) -> None:
        super().__init__()
        if site.causal:
            raise InputError("squeeze-excite cannot be causal: its mean runs over all tokens, later ones included")
        self.branch = (ConvolutionPair if site.side else Convolutions)(site, kernel_size=kernel_size)
        self.resizes = bool(site.side)
        channels = site.outputs if site.outputs and self.resizes else site.width
        hidden = max(1, channels // reduction)
        self.excite = nn.Sequential(nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels), nn.Sigmoid())

    def forward(self, x: Tensor) -> Tensor:
        u = self.branch(x)
        return u * self.excite(u.mean(1, keepdim=True))
