"""Loss and accuracy on held-out data."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch

from harness.models.geometry import IGNORE, Batch
from harness.train.step import Stepper, summed_loss


@contextmanager
def evaluating(stepper: Stepper) -> Iterator[None]:
    """Evaluation mode, without gradients, at the recipe's precision."""
    stepper.model.eval()
    try:
        with torch.no_grad(), stepper.autocast():
            yield
    finally:
        stepper.model.train()


def evaluate(stepper: Stepper, batches: Iterable[Batch]) -> dict[str, float]:
    """Mean `loss` and `accuracy` over every target; nothing if there are no batches."""
    totals = torch.zeros(3, dtype=torch.float64, device=stepper.device)
    with evaluating(stepper):
        for batch in batches:
            inputs, targets = batch.to(stepper.device)
            logits = stepper.model(*inputs)
            right, counted = logits.argmax(-1) == targets, targets != IGNORE
            totals += torch.stack([summed_loss(logits, targets).double(), right.sum(), counted.sum()])
    loss, correct, count = totals.tolist()
    return {"loss": loss / count, "accuracy": correct / count} if count else {}
