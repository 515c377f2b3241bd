"""DenseFormer's weighted sum of earlier blocks' outputs."""

import torch
from torch import Tensor

from harness.kernels.choice import Kernel
from harness.kernels.reference import full_precision


def depth_average(weight: Tensor, sources: list[Tensor], kernel: Kernel) -> tuple[Tensor, str]:
    """sum_j weight[j] * sources[j], and the name of the kernel that computed it."""
    with full_precision(weight):
        stacked = torch.stack(sources).to(weight.dtype)
        return torch.tensordot(weight, stacked, dims=1).to(sources[-1].dtype), "reference"
