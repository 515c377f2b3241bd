"""Which examples are held out, and which of those are evaluated."""

import hashlib
from collections.abc import Iterator

import numpy as np


def spread(available: int, examples: int) -> np.ndarray:
    """Up to `examples` distinct indices below `available`, evenly spaced."""
    count = min(available, examples)
    return np.arange(count) * available // max(count, 1)


def in_batches(indices: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (indices[start : start + size] for start in range(0, len(indices), size))


def carve(pool: np.ndarray, share: float, names: list[str]) -> dict[str, np.ndarray]:
    """`share` of the indices in `pool` (one at least) for each of `names`, and the rest under "train"."""
    # Shuffled by a hash, since NumPy does not promise the same random numbers in every version.
    keys = np.frombuffer(hashlib.shake_128(b"held out").digest(8 * len(pool)), "<u8")
    count = max(1, round(share * len(pool)))
    parts = np.split(pool[np.argsort(keys, kind="stable")], [count * (i + 1) for i in range(len(names))])
    return {name: np.sort(part) for name, part in zip([*names, "train"], parts, strict=True)}
