"""Kernels that apply finished maps to the streams, one token to a program.

A token's maps are P = (N + 2) N fp32 numbers, packed as [pre | post | res] with res indexed [out, in].
`LANES` is N rounded up to a power of two. Token numbers are 64-bit, as M N D can pass 2^31.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def read(x: tensor, maps: tensor, out: tensor, N: constexpr, D: constexpr, BLOCK_D: constexpr) -> None:
    """out = H_pre X."""
    token = tl.program_id(0).to(tl.int64)
    d = tl.program_id(1) * BLOCK_D + tl.arange(0, BLOCK_D)
    total = tl.full([BLOCK_D], 0, tl.float32)
    for i in tl.static_range(N):
        stream = tl.load(x + (token * N + i) * D + d, d < D, 0.0).to(tl.float32)
        total += tl.load(maps + token * (N + 2) * N + i) * stream
    tl.store(out + token * D + d, total, d < D)


@triton.jit
def write(
    x: tensor, y: tensor, maps: tensor, out: tensor, N: constexpr, D: constexpr, LANES: constexpr, BLOCK_D: constexpr
) -> None:
    """out = H_res X + H_post^T y."""
    token = tl.program_id(0).to(tl.int64)
    d = tl.program_id(1) * BLOCK_D + tl.arange(0, BLOCK_D)[None, :]
    o = tl.arange(0, LANES)[:, None]
    maps += token * (N + 2) * N
    total = tl.load(maps + N + o, o < N, 0.0) * tl.load(y + token * D + d, d < D, 0.0).to(tl.float32)  # [N, D]
    for i in tl.static_range(N):
        stream = tl.load(x + (token * N + i) * D + d, d < D, 0.0).to(tl.float32)
        total += tl.load(maps + (2 + o) * N + i, o < N, 0.0) * stream
    tl.store(out + (token * N + o) * D + d, total, (o < N) & (d < D))


@triton.jit
def write_backward(
    x: tensor,
    y: tensor,
    maps: tensor,
    d_out: tensor,
    d_y: tensor,
    d_maps: tensor,
    N: constexpr,
    D: constexpr,
    LANES: constexpr,
    BLOCK_D: constexpr,
) -> None:
    """The gradients of y, H_post and H_res. That of the streams waits for the read's backward pass."""
    token = tl.program_id(0).to(tl.int64)
    o = tl.arange(0, LANES)[:, None]
    source = tl.arange(0, LANES)[None, :]
    post = tl.load(maps + token * (N + 2) * N + N + o, o < N, 0.0)
    d_post = tl.full([LANES, 1], 0, tl.float32)
    d_res = tl.full([LANES, LANES], 0, tl.float32)
    for start in range(0, D, BLOCK_D):
        d = start + tl.arange(0, BLOCK_D)[None, :]
        grad = tl.load(d_out + (token * N + o) * D + d, (o < N) & (d < D), 0.0).to(tl.float32)  # [N, D]
        d_post += tl.sum(grad * tl.load(y + token * D + d, d < D, 0.0).to(tl.float32), 1)[:, None]
        for i in tl.static_range(N):
            stream = tl.load(x + (token * N + i) * D + d, d < D, 0.0).to(tl.float32)
            d_res += tl.where(source == i, tl.sum(grad * stream, 1)[:, None], 0.0)
        tl.store(d_y + token * D + d, tl.sum(post * grad, 0)[None, :], d < D)
    d_maps += token * (N + 2) * N
    tl.store(d_maps + o, 0.0, o < N)
    tl.store(d_maps + N + o, d_post, o < N)
    tl.store(d_maps + (2 + o) * N + source, d_res, (o < N) & (source < N))


@triton.jit
def read_backward(
    x: tensor,
    d_input: tensor,
    d_maps: tensor,
    d_total: tensor,
    N: constexpr,
    D: constexpr,
    LANES: constexpr,
    BLOCK_D: constexpr,
) -> None:
    """d_total = d_maps, plus the gradient that H_pre gets from the branch's input."""
    token = tl.program_id(0).to(tl.int64)
    i = tl.arange(0, LANES)
    products = tl.full([LANES, BLOCK_D], 0, tl.float32)
    for start in range(0, D, BLOCK_D):
        d = start + tl.arange(0, BLOCK_D)[None, :]
        streams = tl.load(x + (token * N + i[:, None]) * D + d, (i[:, None] < N) & (d < D), 0.0).to(tl.float32)
        products += streams * tl.load(d_input + token * D + d, d < D, 0.0).to(tl.float32)
    row = tl.arange(0, 4 * LANES)[:, None]  # a power of two that covers N + 2 rows
    at, inside = (token * (N + 2) + row) * N + i[None, :], (row < N + 2) & (i[None, :] < N)
    d_pre = tl.where(row == 0, tl.sum(products, 1)[None, :], 0.0)
    tl.store(d_total + at, tl.load(d_maps + at, inside, 0.0) + d_pre, inside)
