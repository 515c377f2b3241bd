"""DenseFormer's weighted sum of earlier blocks' outputs.

The reference stacks its sources and keeps the stack for the backward pass: a copy of the history for every block. The
fused form keeps only the sources, which the blocks hold anyway. It is plain torch, so it runs and compiles anywhere.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from harness.kernels.choice import Kernel, wants_reference
from harness.kernels.reference import full_precision

# Small sources cost more to dispatch than to copy, so they pass in groups through a buffer of at most this size.
GROUP_BYTES = 2**19


def depth_average(weight: Tensor, sources: list[Tensor], kernel: Kernel) -> tuple[Tensor, str]:
    """sum_j weight[j] * sources[j], and the name of the kernel that computed it."""
    if not wants_reference(kernel, weight):
        return DepthAverage.apply(weight, *sources), "torch"
    with full_precision(weight):
        stacked = torch.stack(sources).to(weight.dtype)
        return torch.tensordot(weight, stacked, dims=1).to(sources[-1].dtype), "reference"


def groups(weight: Tensor, sources: Sequence[Tensor]) -> list[slice]:
    """Runs of sources to stack, or none where each is best taken alone."""
    if torch.compiler.is_compiling():  # the compiler fuses the whole sum into one loop
        return []
    size = GROUP_BYTES // max(1, sources[-1].numel() * weight.element_size())
    return [slice(start, start + size) for start in range(0, len(sources), size)] if size >= 4 else []


def rows(sources: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    return torch.stack(sources).reshape(len(sources), -1).to(dtype)


class DepthAverage(torch.autograd.Function):
    """Sums in fp32 or wider, and rounds once."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, *sources: Tensor) -> Tensor:
        ctx.save_for_backward(weight, *sources)
        weight, last = weight.to(torch.promote_types(weight.dtype, torch.float32)), sources[-1]
        if runs := groups(weight, sources):
            total = weight.new_zeros(last.shape)
            for run in runs:
                total.view(-1).addmv_(rows(sources[run], weight.dtype).T, weight[run])
        else:
            factors = weight[:, None].unbind()  # with no axis at all, a factor would take a bf16 source's type
            total = last * factors[-1]
            for factor, source in zip(factors[:-1], sources[:-1], strict=True):
                total.addcmul_(source, factor)
        return total.to(last.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        weight, *sources = ctx.saved_tensors
        dtype = torch.promote_types(weight.dtype, torch.float32)
        flat = gradient.reshape(-1).to(dtype)
        with full_precision(weight):
            if runs := groups(flat, sources):
                d_weight = torch.cat([rows(sources[run], dtype) @ flat for run in runs])
            else:
                d_weight = torch.stack([source.reshape(-1).to(dtype) @ flat for source in sources])
        return d_weight, *(gradient * factor for factor in weight.unbind())
