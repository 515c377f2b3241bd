"""mHC's recomputation (Xie et al., 2025, arXiv 2512.24880, section 4.3): keep the streams once per span of layers.

A span keeps the streams that enter it and each branch's output. Whatever its reads and writes would save for the
backward pass is dropped, and made again by replaying them when that pass reaches the span. No branch runs twice.
Any kernel will do that saves its tensors through autograd.
"""

import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from harness.kernels.choice import wants_reference
from harness.kernels.reference import Carry

if TYPE_CHECKING:
    from harness.models.wiring.streams import StreamLayer


def span_length(layers: int, streams: int) -> int:
    """The paper's optimum: N L / length widths are kept, and (N + 2) length more live during a replay."""
    return max(1, round(math.sqrt(streams * layers / (streams + 2))))


def worth_recomputing(x: Tensor) -> bool:
    """Not without a backward pass, and not for counters and probes: a model's FLOPs leave recomputation out."""
    return torch.is_grad_enabled() and not wants_reference("auto", x)


def run_recomputing(layers: Any, tap: nn.Module, x: Tensor, extras: dict[str, Any]) -> Tensor:
    """Pass streams [..., N, D] through a list of `StreamLayer`s, and through `tap` after each."""
    *leading, streams, width = x.shape
    length = span_length(len(layers), streams)
    for index, layer in enumerate(layers):
        if index % length == 0:
            span = Span()
        branch_input, carry = span.read(layer, x.reshape(-1, streams, width))
        layer.kernel_used = carry.kernel
        y = layer.branch(branch_input.view(*leading, width), **extras)
        x = tap(span.write(carry, y.reshape(-1, width)).view(x.shape))
    return x


class Span:
    """Lives as long as the graph needs it: autograd holds it through the hooks, in place of the saved tensors.

    `torch.compile` is kept out of the reads and writes, because the replay has to save just what they saved.
    """

    def __init__(self) -> None:
        self.layers: list[StreamLayer] = []
        self.kept: list[Tensor] = []  # the entering streams, then each branch's output
        self.dropped: list[tuple[torch.Size, torch.dtype]] = []
        self.replayed: dict[int, Tensor] = {}

    @torch._disable_dynamo
    def read(self, layer: "StreamLayer", x: Tensor) -> tuple[Tensor, Carry]:
        if not self.layers:
            self._keep(x)
        self.layers.append(layer)
        with saved_tensors_hooks(self._drop, self._fetch):
            return layer.read(x)

    @torch._disable_dynamo
    def write(self, carry: Carry, y: Tensor) -> Tensor:
        self._keep(y)
        with saved_tensors_hooks(self._drop, self._fetch):
            return carry.write(y)

    def _keep(self, tensor: Tensor) -> None:
        # Detached, or the graph and the span would hold each other. What gets saved depends on `requires_grad`.
        self.kept.append(tensor.detach().requires_grad_(tensor.requires_grad))

    def _drop(self, tensor: Tensor) -> int:
        self.dropped.append((tensor.shape, tensor.dtype))
        return len(self.dropped) - 1

    def _fetch(self, place: int) -> Tensor:
        if place not in self.replayed:
            self.replayed = dict(enumerate(self._replay()))
        return self.replayed.pop(place)  # so that memory falls as the backward pass goes

    @torch._disable_dynamo
    def _replay(self) -> list[Tensor]:
        x, *outputs = self.kept
        saved: list[Tensor] = []
        # The replay's own graph is never differentiated, so it keeps nothing.
        with torch.enable_grad(), saved_tensors_hooks(lambda tensor: saved.append(tensor.detach()), torch.as_tensor):
            for layer, y in zip(self.layers, outputs, strict=True):
                x = layer.read(x)[1].write(y)
        if [(tensor.shape, tensor.dtype) for tensor in saved] != self.dropped:
            raise RuntimeError("recomputation took another path than the forward pass; was the kernel changed between?")
        return saved
