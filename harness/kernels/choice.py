"""Which implementation runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Literal

from torch import Tensor, nn

from harness.kernels import reference

Kernel = Literal["auto", "reference", "fused"]

_reference_only = False


@contextmanager
def reference_only() -> Iterator[None]:
    """Run every layer on the reference path, whose operators can be counted, traced and differentiated twice."""
    global _reference_only
    before, _reference_only = _reference_only, True
    try:
        yield
    finally:
        _reference_only = before


def wants_reference(kernel: Kernel, x: Tensor) -> bool:
    return kernel == "reference" or _reference_only or x.device.type == "meta"


def choose(kernel: Kernel, x: Tensor) -> ModuleType:
    """The module whose `mhc_read` and `hc_read` serve these streams [M, N, D]."""
    return reference


def kernels_used(model: nn.Module) -> list[str]:
    """The kernels that ran in the model's latest forward pass."""
    return sorted({used for module in model.modules() if (used := getattr(module, "kernel_used", None))})
