"""Buffers, grids and block sizes. Tensors arrive contiguous; x is [M, N, D] and maps are [M, P].

Block sizes are fixed, not autotuned: tuning synchronises with the host, and its choice would change the order of sums
from run to run. With 4 streams the sm_90 build spills no registers, and in bf16 two programs of the streams'
gradient fit on a multiprocessor.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton import cdiv, next_power_of_2

from harness.kernels.gpu import coefficients, mixing, projection

PROGRAMS = 512  # for the streams' gradient: two waves on an H100, yet few shares of phi's gradient to add up
MIN_STEPS = 4  # more than the loop prefetches, so that even a small check reaches its steady state


def read(
    x: Tensor, phi: Tensor | None, gates: Tensor | None, bias: Tensor, rounds: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The branch's input, the maps, the normalised projection and the norm's factor. `rounds` is 0 for HC."""
    m, n, d = x.shape
    p = len(bias)
    kept = 0 if phi is None else m
    maps, normalised, inverse_rms = bias.new_empty(m, p), bias.new_empty(kept, p), bias.new_empty(kept, n)
    if phi is None:
        maps.copy_(bias)
    else:
        products, squares = bias.new_empty(m, n, p), bias.new_empty(m, n)
        sizes = _projection_sizes(x)
        _run(projection.project, (cdiv(m, sizes["BLOCK_M"]), n), x, phi, products, squares, m, **sizes)
        sizes = _coefficient_sizes(x, rounds)
        arguments = products, squares, gates, bias, maps, normalised, inverse_rms, m, _bound(rounds)
        _run(coefficients.maps_forward, (cdiv(m, sizes["BLOCK_M"]),), *arguments, **sizes)
    branch_input = x.new_empty(m, d)
    sizes = _row_sizes(x, warps=4)
    _run(mixing.read, (m, cdiv(d, sizes["BLOCK_D"])), x, maps, branch_input, **sizes)
    return branch_input, maps, normalised, inverse_rms


def write(x: Tensor, y: Tensor, maps: Tensor) -> Tensor:
    m, n, d = x.shape
    out = torch.empty_like(x)
    sizes = _row_sizes(x, warps=4)
    _run(mixing.write, (m, cdiv(d, sizes["BLOCK_D"])), x, y, maps, out, LANES=next_power_of_2(n), **sizes)
    return out


def write_backward(x: Tensor, y: Tensor, maps: Tensor, d_out: Tensor) -> tuple[Tensor, Tensor]:
    m, n, _ = x.shape
    d_y, d_maps = torch.empty_like(y), torch.empty_like(maps)
    sizes = _row_sizes(x, warps=1)  # one warp sums across the width without a barrier
    _run(mixing.write_backward, (m,), x, y, maps, d_out, d_y, d_maps, LANES=next_power_of_2(n), **sizes)
    return d_y, d_maps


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
    """The gradients of x, of phi, and of the bias and the gates side by side. Static HC has only x and the bias."""
    m, n, d = x.shape
    p, lanes = len(bias), next_power_of_2(n)
    d_total = torch.empty_like(maps)
    _run(mixing.read_backward, (m,), x, d_input, d_maps, d_total, LANES=lanes, **_row_sizes(x, warps=1))

    d_product, d_norm, d_small = None, None, d_total
    if phi is not None:
        sizes = _coefficient_sizes(x, rounds)
        programs = cdiv(m, sizes["BLOCK_M"])
        history = bias.new_empty(programs, rounds, sizes["BLOCK_M"], lanes, lanes) if rounds else None
        d_product, d_norm, d_small = x.new_empty(m, p), bias.new_empty(m, n), bias.new_empty(programs, p + 3)
        arguments = normalised, inverse_rms, gates, bias, d_total, history, d_product, d_norm, d_small
        _run(coefficients.maps_backward, (programs,), *arguments, m, _bound(rounds), **sizes)
        del history, arguments  # before the streams' gradient is allocated

    sizes = _gradient_sizes(x)
    slices, blocks = cdiv(d, sizes["BLOCK_D"]), cdiv(m, sizes["BLOCK_M"])
    steps = max(MIN_STEPS, cdiv(blocks * slices, PROGRAMS))
    shares = cdiv(blocks, steps)
    d_x, d_phi = torch.empty_like(x), None if phi is None else bias.new_empty(shares, n * d, p)
    tensors = x, phi, maps, d_out, d_input, d_product, d_norm, d_x, d_phi
    _run(projection.streams_backward, (slices, shares), *tensors, m, _bound(steps), LANES=lanes, **sizes)
    return d_x, bias.new_empty(0) if d_phi is None else d_phi.sum(0), d_small.sum(0)


def precision(dtype: torch.dtype) -> str:
    """How fp32 operands are multiplied. Triton ignores this for bf16."""
    return "tf32" if dtype == torch.bfloat16 or torch.backends.cuda.matmul.fp32_precision == "tf32" else "ieee"


def _row_sizes(x: Tensor, warps: int) -> dict[str, Any]:
    """Each thread moves 16 bytes of every stream at a time."""
    _, n, d = x.shape
    per_warp = 32 * 16 // x.element_size()
    block = min(next_power_of_2(d), warps * per_warp)
    return {"N": n, "D": d, "BLOCK_D": block, "num_warps": cdiv(block, per_warp)}


def _coefficient_sizes(x: Tensor, rounds: int) -> dict[str, Any]:
    """Small blocks: the rounds are a chain of dependent steps, which only more programs can hide."""
    _, n, d = x.shape
    lanes = next_power_of_2(n)
    return {"N": n, "D": d, "LANES": lanes, "BLOCK_M": 32 // lanes, "MANIFOLD": rounds > 0, "num_warps": 1}


def _product_sizes(x: Tensor) -> dict[str, Any]:
    _, n, d = x.shape
    return {"N": n, "D": d, "COLUMNS": max(16, next_power_of_2((n + 2) * n)), "PRECISION": precision(x.dtype)}


def _projection_sizes(x: Tensor) -> dict[str, Any]:
    sizes = _product_sizes(x)
    if sizes["PRECISION"] == "ieee":  # no tensor cores: the operands pass through registers
        return sizes | {"BLOCK_M": 64, "BLOCK_D": 16, "num_warps": 8, "num_stages": 3}
    row_bytes = 128 if sizes["COLUMNS"] <= 64 else 64
    return sizes | {"BLOCK_M": 128, "BLOCK_D": row_bytes // x.element_size(), "num_warps": 8, "num_stages": 3}


def _gradient_sizes(x: Tensor) -> dict[str, Any]:
    sizes = _product_sizes(x)
    flat = (512 if sizes["COLUMNS"] <= 32 else 256) // x.element_size()  # entries of one token, over all streams
    block_d = min(64, flat // next_power_of_2(x.shape[1]))
    return sizes | {"BLOCK_M": 16, "BLOCK_D": block_d, "num_warps": 8}


def _bound(count: int) -> Any:
    """A loop's bound. Under NumPy 2.4, Triton's interpreter can loop only to a constant."""
    return tl.constexpr(count) if triton.knobs.runtime.interpret else count


def _run(kernel: Any, grid: tuple[int, ...], first: Tensor, *arguments: Any, **sizes: Any) -> None:
    with torch.cuda.device_of(first):  # Triton launches on the current device, wherever the tensors are
        kernel[grid](first, *arguments, **sizes)
