"""Runs that stayed finite, and lost what they had learned."""

import numpy as np
from numpy.typing import ArrayLike

from harness.store.format import Record


def blew_up(steps: ArrayLike, losses: ArrayLike) -> bool:
    """Whether the loss of a run's last tenth is above that of its first, and over twice that of its best."""
    at, loss = np.asarray(steps, dtype=float), np.asarray(losses, dtype=float)
    if len(at) < 3:
        return False
    tenth = np.minimum(10 * (at - at[0]) // (at[-1] - at[0]), 9)
    levels = np.array([np.median(loss[tenth == each]) for each in np.unique(tenth)])
    return bool(levels.min() > 0 and levels[-1] > max(levels[0], 2 * levels.min()))


def with_divergence(record: Record) -> Record:
    """The record, as diverged at its last step if it blew up."""
    curve = record.series.get("train_loss")
    if record.status != "ok" or curve is None or not blew_up(curve.step, np.array(curve.value, dtype=float)):
        return record
    details = record.details | {"diverged_at": curve.step[-1]}
    return record.model_copy(update={"status": "diverged", "details": details})
