"""Which examples of a held-out split are evaluated."""

from collections.abc import Iterator

import numpy as np


def spread(available: int, examples: int) -> np.ndarray:
    """Up to `examples` distinct indices below `available`, evenly spaced."""
    count = min(available, examples)
    return np.arange(count) * available // max(count, 1)


def in_batches(indices: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (indices[start : start + size] for start in range(0, len(indices), size))
