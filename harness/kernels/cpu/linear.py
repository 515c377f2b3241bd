"""Linear algebra on rows that are already in cache: products, weighted sums and conversion from and to bf16."""

from typing import Any

from harness.kernels.cpu.simd import (
    LANES,
    Pointer,
    Vector,
    filled,
    filler,
    floats,
    helper,
    inlined,
    load,
    load_bf16,
    loader,
    pointer_to,
    store,
    store_bf16,
    total,
)


@inlined
def dot(a: Pointer, b: Pointer, size: int) -> float:
    products, d = filled(0.0), 0
    while d < size:
        products += load(a + d, size - d) * load(b + d, size - d)
        d += LANES
    return total(products)


@inlined
def weighted_sum(weights: Pointer, step: int, rows: Pointer, n: int, width: int, count: int) -> Any:
    """The first `count` lanes of sum_j weights[j * step] * rows[j], where rows is [n, width]."""
    result = filled(0.0)
    for j in range(n):
        result += weights[j * step] * load(rows + j * width, count)
    return result


@helper
def clear(pointer: Pointer, size: int) -> None:
    for i in range(size):
        pointer[i] = 0.0


@helper
def widen(address: int, size: int, stage: Pointer) -> None:
    for d in range(0, size, LANES):
        store(stage + d, size - d, load_bf16(address + 2 * d, size - d))


@helper
def narrow(address: int, size: int, stage: Pointer) -> None:
    for d in range(0, size, LANES):
        store_bf16(address + 2 * d, size - d, load(stage + d, size - d))


@inlined
def place(address: int, bf16: int, start: int, stage: Pointer) -> Pointer:
    """Where a tensor's elements from `start` on are worked on in fp32: in the tensor itself, or for bf16 in `stage`."""
    return stage if bf16 else floats(address) + start


@inlined
def fetch(address: int, bf16: int, start: int, size: int, stage: Pointer) -> Pointer:
    """`place`, holding the tensor's values."""
    if bf16:
        widen(address + 2 * start, size, stage)
    return place(address, bf16, start, stage)


@inlined
def flush(address: int, bf16: int, start: int, size: int, stage: Pointer) -> None:
    """Finish writing to a `place`."""
    if bf16:
        narrow(address + 2 * start, size, stage)


def product_in_blocks(lanes: int) -> Any:
    """`add_product`, on blocks of 4 rows by `lanes` columns that stay in registers."""
    as_block, fill, load_block = pointer_to(Vector(lanes)), filler(Vector(lanes)), loader(Vector(lanes))

    @helper
    def product(
        c: Pointer, a: Pointer, a_row: int, a_step: int, b: Pointer, b_row: int, rows: int, depth: int, columns: int
    ) -> None:
        last = rows - 1
        for i in range(0, rows, 4):
            a0, a1 = a + i * a_row, a + min(i + 1, last) * a_row  # past the end, repeat the last row and drop it
            a2, a3 = a + min(i + 2, last) * a_row, a + min(i + 3, last) * a_row
            for j in range(0, columns, lanes):
                c0 = c1 = c2 = c3 = fill(0.0)
                for k in range(depth):
                    block, at = as_block(b + (k * b_row + j))[0], k * a_step
                    c0 += a0[at] * block
                    c1 += a1[at] * block
                    c2 += a2[at] * block
                    c3 += a3[at] * block
                out, count = c + (i * columns + j), columns - j
                store(out, count, load_block(out, count) + c0)
                if i + 1 < rows:
                    store(out + columns, count, load_block(out + columns, count) + c1)
                if i + 2 < rows:
                    store(out + 2 * columns, count, load_block(out + 2 * columns, count) + c2)
                if i + 3 < rows:
                    store(out + 3 * columns, count, load_block(out + 3 * columns, count) + c3)

    return product


product_16, product_24 = product_in_blocks(16), product_in_blocks(24)


def padded(columns: int) -> int:
    """The length that `add_product` reads from each row of b."""
    return columns if columns % 24 == 0 else -(-columns // 16) * 16


@inlined
def add_product(
    c: Pointer, a: Pointer, a_row: int, a_step: int, b: Pointer, b_row: int, rows: int, depth: int, columns: int
) -> None:
    """c [rows, columns] += a [rows, depth] @ b [depth, columns].

    Element [i, k] of a is at i * a_row + k * a_step. Rows of b are b_row apart, which is at least `padded(columns)`.
    """
    if columns % 24 == 0:
        product_24(c, a, a_row, a_step, b, b_row, rows, depth, columns)
    else:
        product_16(c, a, a_row, a_step, b, b_row, rows, depth, columns)
