"""The kernels as PyTorch operators, which autograd differentiates and `torch.compile` calls without looking inside.

Both the read and the write use the streams, so autograd would build two gradients of their size and add them. Instead
the read returns a `link`: a tensor of the streams' shape with one element of storage, whose value nothing uses. The
write gives the link its output's gradient as it stands, and the read's backward pass multiplies that by H_res^T while
it writes the streams' one gradient.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from harness.kernels.reference import Carry


@dataclass
class TritonCarry(Carry):
    kernel: ClassVar[str] = "triton"
    maps: Tensor  # [M, P], packed as [pre | post | res]; `post` and `res` are views of it
    link: Tensor
    views: tuple[Tensor, Tensor]  # `post` and `res` as the read made them

    def write(self, y: Tensor) -> Tensor:
        if self.post is not self.views[0] or self.res is not self.views[1]:  # a caller has put in maps of its own
            return super().write(y)
        m, _, d = self.streams.shape
        if y.shape != (m, d):  # the kernel would read out of bounds
            raise ValueError(f"expected a branch output of shape {[m, d]}, got {list(y.shape)}")
        return write(self.streams.detach(), y, self.maps, self.link)


def mhc_read(x: Tensor, phi: Tensor, gates: Tensor, bias: Tensor, rounds: int) -> tuple[Tensor, Carry]:
    """x [M, N, D]; phi [N D, 2N + N^2]; gates [3]; bias [2N + N^2]."""
    return _read(x, phi.float(), gates.float(), bias.float(), max(rounds, 1))


def hc_read(x: Tensor, weight: Tensor | None, scales: Tensor | None, static: Tensor) -> tuple[Tensor, Carry]:
    """x [M, N, D]; weight [D, N + 2] and scales [2], or None for static HC; static [N, N + 2].

    HC runs on mHC's kernels, with a phi in which each stream's rows feed only that stream's columns.
    """
    bias = static.float().T.flatten()
    if weight is None or scales is None:
        return _read(x, None, None, bias, 0)
    n = x.shape[1]
    phi = (
        torch.eye(n, device=x.device, dtype=torch.float32)[:, None, None] * weight.float()[:, :, None]
    )  # [N, D, N+2, N]
    return _read(x, phi.reshape(-1, (n + 2) * n), torch.cat([scales, scales[:1]]).float(), bias, 0)


def _read(x: Tensor, phi: Tensor | None, gates: Tensor | None, bias: Tensor, rounds: int) -> tuple[Tensor, Carry]:
    _, n, d = x.shape
    p = (n + 2) * n
    for parameter, shape in ((phi, (n * d, p)), (gates, (3,)), (bias, (p,))):
        if parameter is not None and (parameter.shape != shape or parameter.device != x.device):
            raise ValueError(f"the layer's parameters do not fit {n} streams of width {d} on {x.device}")
    x = x.contiguous()
    branch_input, maps, link, _, _ = read(x, phi, gates, bias, rounds)
    post, res = maps[:, n : 2 * n], maps[:, 2 * n :].unflatten(1, (n, n))
    return branch_input, TritonCarry(x, post, res, maps, link, (post, res))


def _launch(name: str, *arguments: Any) -> Any:
    from harness.kernels.gpu import launch  # imports Triton

    return getattr(launch, name)(*(a.contiguous() if isinstance(a, Tensor) else a for a in arguments))


def _link(x: Tensor) -> Tensor:
    return x.new_empty_strided(x.shape, (0, 0, 0))


@torch.library.custom_op("archbench::triton_read", mutates_args=())
def read(
    x: Tensor, phi: Tensor | None, gates: Tensor | None, bias: Tensor, rounds: int
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    branch_input, maps, normalised, inverse_rms = _launch("read", x, phi, gates, bias, rounds)
    return branch_input, maps, _link(x), normalised, inverse_rms


@torch.library.custom_op("archbench::triton_read_backward", mutates_args=())
def read_backward(
    x: Tensor,
    phi: Tensor | None,
    gates: Tensor | None,
    bias: Tensor,
    maps: Tensor,
    normalised: Tensor,
    inverse_rms: Tensor,
    d_input: Tensor,
    d_maps: Tensor,
    d_out: Tensor,
    rounds: int,
) -> tuple[Tensor, Tensor, Tensor]:
    return _launch("read_backward", x, phi, gates, bias, maps, normalised, inverse_rms, d_input, d_maps, d_out, rounds)


@torch.library.custom_op("archbench::triton_write", mutates_args=())
def write(x: Tensor, y: Tensor, maps: Tensor, link: Tensor) -> Tensor:
    return _launch("write", x, y, maps)


@torch.library.custom_op("archbench::triton_write_backward", mutates_args=())
def write_backward(x: Tensor, y: Tensor, maps: Tensor, d_out: Tensor) -> tuple[Tensor, Tensor]:
    return _launch("write_backward", x, y, maps, d_out)


@read.register_fake
def _read_shapes(x: Tensor, phi: Tensor | None, gates: Tensor | None, bias: Tensor, rounds: int) -> tuple[Tensor, ...]:
    m, n, d = x.shape
    p, kept = bias.shape[0], 0 if phi is None else m
    return x.new_empty(m, d), bias.new_empty(m, p), _link(x), bias.new_empty(kept, p), bias.new_empty(kept, n)


@read_backward.register_fake
def _read_backward_shapes(x: Tensor, phi: Tensor | None, gates: Any, bias: Tensor, *_: Any) -> tuple[Tensor, ...]:
    if phi is None:
        return x.new_empty(x.shape), bias.new_empty(0), bias.new_empty(bias.shape)
    return x.new_empty(x.shape), phi.new_empty(phi.shape), bias.new_empty(bias.shape[0] + 3)


@write.register_fake
def _write_shapes(x: Tensor, *_: Tensor) -> Tensor:
    return x.new_empty(x.shape)


@write_backward.register_fake
def _write_backward_shapes(x: Tensor, y: Tensor, maps: Tensor, d_out: Tensor) -> tuple[Tensor, Tensor]:
    return y.new_empty(y.shape), maps.new_empty(maps.shape)


def _save_read(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    *tensors, ctx.rounds = inputs
    _, maps, _, normalised, inverse_rms = output
    ctx.mark_non_differentiable(normalised, inverse_rms)
    ctx.set_materialize_grads(False)  # spares filling those two gradients with zeros
    ctx.save_for_backward(*tensors, maps, normalised, inverse_rms)


def _read_gradients(
    ctx: Any, d_input: Tensor | None, d_maps: Tensor | None, d_out: Tensor | None, *_: None
) -> tuple[Tensor | None, ...]:
    saved = x, phi, _gates, bias, maps, _normalised, _inverse_rms = ctx.saved_tensors
    d_x, d_phi, d_small = read_backward(
        *saved,
        torch.zeros_like(x[:, 0]) if d_input is None else d_input,
        torch.zeros_like(maps) if d_maps is None else d_maps,
        torch.zeros_like(x) if d_out is None else d_out,
        ctx.rounds,
    )
    if phi is None:
        return d_x, None, None, d_small, None
    d_bias, d_gates = d_small.split([bias.shape[0], 3])
    return d_x, d_phi, d_gates, d_bias, None


def _save_write(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])


def _write_gradients(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
    d_out = d_out.contiguous()  # once for both backward passes
    d_y, d_maps = write_backward(*ctx.saved_tensors, d_out)
    return None, d_y, d_maps, d_out


read.register_autograd(_read_gradients, setup_context=_save_read)
write.register_autograd(_write_gradients, setup_context=_save_write)
