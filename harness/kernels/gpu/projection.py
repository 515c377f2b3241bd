"""Kernels that multiply by phi [N D, P], on blocks of tokens. `COLUMNS` is P rounded up to a power of two."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit(do_not_specialize=["tokens"])
def project(
    x: tensor,
    phi: tensor,
    products: tensor,
    squares: tensor,
    tokens: int,
    N: constexpr,
    D: constexpr,
    COLUMNS: constexpr,
    BLOCK_M: constexpr,
    BLOCK_D: constexpr,
    PRECISION: constexpr,
) -> None:
    """Each stream's share of X phi [M, N, P] and its sum of squares [M, N], from one pass."""
    P: constexpr = (N + 2) * N
    token = tl.program_id(0).to(tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M)
    stream = tl.program_id(1)
    row, live = token * N + stream, token < tokens
    p = tl.arange(0, COLUMNS)[None, :]
    product = tl.full([BLOCK_M, COLUMNS], 0, tl.float32)
    square = tl.full([BLOCK_M, BLOCK_D], 0, tl.float32)
    for start in range(0, D, BLOCK_D):
        d = start + tl.arange(0, BLOCK_D)
        tile = tl.load(x + row[:, None] * D + d[None, :], live[:, None] & (d[None, :] < D), 0.0)
        weight = tl.load(phi + (stream * D + d[:, None]) * P + p, (d[:, None] < D) & (p < P), 0.0)
        square += tile.to(tl.float32) * tile.to(tl.float32)
        if tile.dtype == tl.bfloat16:
            # Two bf16 terms keep 16 bits of phi at the price of one TF32 product, which keeps 11.
            high = weight.to(tl.bfloat16)
            product = tl.dot(tile, high, product)
            product = tl.dot(tile, (weight - high.to(tl.float32)).to(tl.bfloat16), product)
        else:
            product = tl.dot(tile, weight, product, input_precision=PRECISION)
    tl.store(products + row[:, None] * P + p, product, live[:, None] & (p < P))
    tl.store(squares + row, tl.sum(square, 1), live)


@triton.jit(do_not_specialize=["tokens", "steps"])
def streams_backward(
    x: tensor,
    phi: tensor,
    maps: tensor,
    d_out: tensor,
    d_input: tensor,
    d_product: tensor,
    d_norm: tensor,
    d_x: tensor,
    d_phi: tensor,
    tokens: int,
    steps: int,
    N: constexpr,
    D: constexpr,
    LANES: constexpr,
    COLUMNS: constexpr,
    BLOCK_M: constexpr,
    BLOCK_D: constexpr,
    PRECISION: constexpr,
) -> None:
    """The streams' whole gradient, written once, and phi's from the same pass. Static HC has None for phi.

        d_x = H_res^T d_out + H_pre^T d_input + d_product phi^T + d_norm X        d_phi = X^T d_product

    A program keeps one slice of the width, in every stream, and walks `steps` blocks of tokens. It writes its own
    share of d_phi [programs, N D, P]: atomic adds would make the sum depend on timing.
    """
    P: constexpr = (N + 2) * N
    FLAT: constexpr = LANES * BLOCK_D
    first = tl.program_id(1).to(tl.int64) * steps * BLOCK_M
    i = tl.arange(0, LANES)[None, :, None]
    d = tl.program_id(0) * BLOCK_D + tl.arange(0, BLOCK_D)[None, None, :]
    if phi is not None:
        flat, p = tl.arange(0, FLAT), tl.arange(0, COLUMNS)
        flat_i, flat_d = flat // BLOCK_D, tl.program_id(0) * BLOCK_D + flat % BLOCK_D
        phi_at = (flat_i * D + flat_d)[None, :] * P + p[:, None]  # [P, N D]
        phi_inside = ((flat_i < N) & (flat_d < D))[None, :] & (p[:, None] < P)
        weight = tl.load(phi + phi_at, phi_inside, 0.0).to(x.dtype.element_ty)
        d_weight = tl.full([FLAT, COLUMNS], 0, tl.float32)
    for step in tl.range(steps, num_stages=3):  # asked for here, prefetching covers every load, not just a dot's
        block = first + step * BLOCK_M + tl.arange(0, BLOCK_M)
        token = block[:, None, None]
        in_maps, in_width = (token < tokens) & (i < N), (token < tokens) & (d < D)
        at = (token * N + i) * D + d  # [M, N, D]
        pre = tl.load(maps + token * P + i, in_maps, 0.0)
        total = pre * tl.load(d_input + token * D + d, in_width, 0.0).to(tl.float32)
        for o in tl.static_range(N):
            res = tl.load(maps + token * P + (2 + o) * N + i, in_maps, 0.0)
            total += res * tl.load(d_out + (token * N + o) * D + d, in_width, 0.0).to(tl.float32)
        if phi is not None:
            tile = tl.load(x + at, in_maps & in_width, 0.0)
            grad = tl.load(
                d_product + block[:, None] * P + p[None, :], (block[:, None] < tokens) & (p[None, :] < P), 0.0
            )
            total += tl.load(d_norm + token * N + i, in_maps, 0.0) * tile.to(tl.float32)
            total += tl.reshape(tl.dot(grad, weight, input_precision=PRECISION), [BLOCK_M, LANES, BLOCK_D])
            d_weight = tl.dot(tl.trans(tl.reshape(tile, [BLOCK_M, FLAT])), grad, d_weight, input_precision=PRECISION)
        tl.store(d_x + at, total, in_maps & in_width)
    if phi is not None:
        tl.store(d_phi + tl.program_id(1).to(tl.int64) * N * D * P + phi_at, tl.trans(d_weight), phi_inside)
