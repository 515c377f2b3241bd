"""The training loop."""

import time
from collections.abc import Callable

import numpy as np
import torch

from harness.tasks.base import Task
from harness.train.checkpoint import Checkpoint
from harness.train.history import History
from harness.train.schedule import learning_rate
from harness.train.seeds import seed_step
from harness.train.step import Stepper

READ_BACK_EVERY = 25  # steps; in between, losses stay on the device and the host runs ahead
CHECKPOINT_EVERY_S = 60


def train(
    stepper: Stepper,
    task: Task,
    seed: int,
    history: History,
    start: int,
    checkpoint: Checkpoint,
    observe: Callable[[int], bool],
    progress: Callable[[float], object],
) -> int | None:
    """Train from the step after `start`. Returns the step at which the run diverged, if it did.

    `observe(step)` validates, and says whether all is finite.
    """
    recipe = stepper.recipe
    evaluations = {round(recipe.steps * (i + 1) / recipe.evals) for i in range(recipe.evals)}
    unread: list[torch.Tensor] = []
    saved_at = time.monotonic()
    for step in range(start + 1, recipe.steps + 1):
        # Batches and dropout depend on the seed and the step alone: not on the model, an evaluation or a resume.
        batch = task.train_batch(np.random.default_rng([seed, step]), recipe.batch)
        seed_step(stepper.device, [seed, step, stepper.rank + 1])
        unread.append(stepper.step(batch, learning_rate(recipe, step)))
        progress(step / recipe.steps)

        scheduled = recipe.checkpoint_every is not None and step % recipe.checkpoint_every == 0
        if step % READ_BACK_EVERY and step not in evaluations and not scheduled:
            continue
        for at, (loss, norm) in enumerate(torch.stack(unread).tolist(), step - len(unread) + 1):
            if not history.add(at, {"train_loss": loss, "grad_norm": norm}):
                return at
        unread.clear()
        if step in evaluations and not observe(step):
            return step
        overdue = recipe.checkpoint_every is None and time.monotonic() - saved_at > CHECKPOINT_EVERY_S
        if (scheduled or overdue) and stepper.rank == 0:
            checkpoint.save(stepper, step, history.curves)
            saved_at = time.monotonic()
    return None
