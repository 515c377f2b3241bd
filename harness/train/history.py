"""The curves of one run."""

import math
from pathlib import Path

from harness.store.format import Series


class History:
    def __init__(self, curves: dict[str, list[tuple[int, float]]], tensorboard: Path | None = None) -> None:
        self.curves = curves
        self.writer = None
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self.writer = SummaryWriter(str(tensorboard), flush_secs=10)

    def add(self, step: int, values: dict[str, float]) -> bool:
        """Note some values. Returns whether they are all finite."""
        for name, value in values.items():
            self.curves.setdefault(name, []).append((step, value))
            if self.writer:
                self.writer.add_scalar(name, value, step)
        return all(map(math.isfinite, values.values()))

    def close(self) -> dict[str, Series]:
        if self.writer:
            self.writer.close()
        return {
            name: Series(step=[step for step, _ in curve], value=[_stored(value) for _, value in curve])
            for name, curve in self.curves.items()
        }


def _stored(value: float) -> float | None:
    return float(f"{value:.9g}") if math.isfinite(value) else None  # nine digits identify any float32
