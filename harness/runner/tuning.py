"""Choose a learning rate on validation data."""

import math
import statistics

from harness.store.format import Record, Tuned


def validation_loss(trials: list[Record | None]) -> float:
    """The mean final validation loss of one rate's trials; infinite unless every one finished."""
    losses = [trial.series["val_loss"].value[-1] if trial and trial.status == "ok" else None for trial in trials]
    return statistics.fmean(math.inf if loss is None else loss for loss in losses)


def choose(losses: dict[float, float]) -> Tuned:
    rates = sorted(losses)
    best = min(rates, key=losses.__getitem__)
    finished = math.isfinite(losses[best])
    return Tuned(rates=rates, chosen=best if finished else None, at_edge=best in (rates[0], rates[-1]))


def next_rate(tuned: Tuned) -> float | None:
    """One more rate beyond the edge where the best one is, at that edge's spacing. Lower, if nothing finished."""
    if not tuned.at_edge:
        return None
    edge, inner = tuned.rates[:-3:-1] if tuned.chosen == tuned.rates[-1] else tuned.rates[:2]
    return float(f"{edge * edge / inner:.4g}")
