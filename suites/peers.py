"""Other people's HC and mHC as wirings, so that a suite can time them beside ours. Each is imported only when built.

They keep their own initial values and conventions, so they compare in cost, not in loss or gain.
"""

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from harness.errors import InputError
from harness.kernels.choice import wants_reference
from harness.kernels.reference import mhc_read
from harness.models.site import Site
from harness.models.wiring.base import BlockFactory, Wiring, all_sublayers
from harness.models.wiring.streams import expand_streams, reduce_streams
from harness.registry import WIRINGS, Count


def peer(module: str, package: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"this wiring needs the {package} package: pip install {package} ({error})") from error


class PackageWiring(Wiring):
    """A stack of the `hyper-connections` package's layers, which fold the streams into the batch: [B N, T, D]."""

    kernel_used = "hyper-connections"

    def __init__(self, site: Site, blocks: BlockFactory, streams: int, layer: Callable[..., nn.Module]) -> None:
        super().__init__()
        self.streams = streams
        # Without a layer index the package picks the stream to read with Python's `random`.
        self.layers = nn.ModuleList(
            layer(streams, dim=site.width, branch=branch, layer_index=index)
            for index, branch in enumerate(all_sublayers(site, blocks))
        )

    def forward(self, x: Tensor, **extras: Any) -> Tensor:
        x = self.tap(x.repeat_interleave(self.streams, 0))
        for layer in self.layers:
            x = self.tap(layer(x, **extras))
        return x.unflatten(0, (-1, self.streams)).sum(1, dtype=x.dtype)


@WIRINGS.register("peer-hc")
class PeerHC(PackageWiring):
    def __init__(self, site: Site, blocks: BlockFactory, *, streams: Count = 4) -> None:
        super().__init__(site, blocks, streams, peer("hyper_connections", "hyper-connections").HyperConnections)


@WIRINGS.register("peer-mhc")
class PeerMHC(PackageWiring):
    def __init__(self, site: Site, blocks: BlockFactory, *, streams: Count = 4) -> None:
        super().__init__(site, blocks, streams, peer("hyper_connections", "hyper-connections").mHC)


@WIRINGS.register("liger-mhc")
class LigerWiring(Wiring):
    """Liger-Kernel's `LigerMHC`, for CUDA: its parameters, and the three fused calls that its `forward` makes.

    That `forward` itself would be timed unfairly beside fp32 weights and bf16 streams: it copies the branch's input to
    fp32, and uses tensor cores only if phi has the streams' type. It also passes no extras to the branch.
    """

    def __init__(self, site: Site, blocks: BlockFactory, *, streams: Count = 4) -> None:
        super().__init__()
        layer = peer("liger_kernel.transformers.mhc", "liger-kernel").LigerMHC
        self.streams = streams
        self.kernel_used: str | None = None
        self.layers = nn.ModuleList(
            layer(branch, hc=streams, c=site.width, phi_dtype=torch.float32) for branch in all_sublayers(site, blocks)
        )

    def forward(self, x: Tensor, **extras: Any) -> Tensor:
        counting = wants_reference("auto", x)  # counters cannot see into its kernels; the products are the reference's
        if not counting and not x.is_cuda:
            raise InputError(f"the liger-mhc wiring runs only on CUDA, not on {x.device.type}")
        self.kernel_used = "reference" if counting else "liger"
        x = self.tap(expand_streams(x, self.streams))  # [B, T, N, D]
        for layer in self.layers:
            x = self.tap((reference_step if counting else liger_step)(layer, x, extras))
        return reduce_streams(x)


def liger_step(layer: Any, x: Tensor, extras: dict[str, Any]) -> Tensor:
    from liger_kernel.transformers.functional import liger_mhc_coeffs, liger_mhc_post_res, liger_mhc_pre

    gates = layer.alpha_pre, layer.alpha_post, layer.alpha_res
    pre, post, res = liger_mhc_coeffs(x, layer.phi.to(x.dtype), layer.b, *gates, allow_fp32=True)
    return liger_mhc_post_res(x, layer.layer(liger_mhc_pre(x, pre), **extras), post, res)


def reference_step(layer: Any, x: Tensor, extras: dict[str, Any]) -> Tensor:
    gates = torch.stack([layer.alpha_pre, layer.alpha_post, layer.alpha_res])
    branch_input, carry = mhc_read(x.flatten(0, -3), layer.phi, gates, layer.b, layer.tmax)
    y = layer.layer(branch_input.unflatten(0, x.shape[:-2]), **extras)
    return carry.write(y.flatten(0, -2)).view(x.shape)
