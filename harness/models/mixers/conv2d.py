"""Convolutional branches on a grid of tokens, in pre-activation order (He et al., 2016, arXiv 1603.05027).

The sublayer's own norm comes first, so each branch starts with its ReLU.
"""

from torch import Tensor, nn

from harness.errors import InputError
from harness.models.layers import GridConvolution
from harness.models.site import Site
from harness.registry import MIXERS, Count


class GridBranch(nn.Module):
    """ReLU and convolution for each (channels, kernel size) of `plan`, with norms in between."""

    resizes = True

    def __init__(self, site: Site, plan: list[tuple[int, int]], strided: int) -> None:
        super().__init__()
        if not site.side:
            raise InputError("2-D convolutions need a grid of tokens: an image task, and no class token")
        if any(size % 2 == 0 for _, size in plan):
            raise InputError("2-D convolutions need an odd kernel_size")
        layers: list[nn.Module] = []
        side, inputs = site.side, site.inputs or site.width
        for index, (outputs, size) in enumerate(plan):
            conv = GridConvolution(side, inputs, outputs, size, site.stride if index == strided else 1, site.bias)
            layers += [site.normaliser(inputs), nn.ReLU(), conv] if index else [nn.ReLU(), conv]
            side, inputs = conv.side_out, outputs
        self.layers = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)


@MIXERS.register("conv2d")
class Convolution(GridBranch):
    """The unit of DenseNet and FractalNet."""

    def __init__(self, site: Site, *, kernel_size: Count = 3) -> None:
        super().__init__(site, [(site.outputs or site.width, kernel_size)], strided=0)


@MIXERS.register("conv2d-pair")
class ConvolutionPair(GridBranch):
    """ResNet's basic branch."""

    def __init__(self, site: Site, *, kernel_size: Count = 3) -> None:
        super().__init__(site, [(site.width, kernel_size), (site.outputs or site.width, kernel_size)], strided=0)


@MIXERS.register("bottleneck")
class Bottleneck(GridBranch):
    """The branch of ResNet-50. As in torchvision, the stride is on the middle convolution rather than the first."""

    def __init__(self, site: Site, *, kernel_size: Count = 3) -> None:
        narrow = site.width // 4
        if narrow < 2:
            raise InputError(f"bottleneck narrows to a quarter, so it needs at least 8 channels, not {site.width}")
        super().__init__(site, [(narrow, 1), (narrow, kernel_size), (site.outputs or site.width, 1)], strided=1)
