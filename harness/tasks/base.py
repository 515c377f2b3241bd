"""What every task provides. The loss is always the cross-entropy of the logits against the targets."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import nn

from harness.models.geometry import Batch, Geometry

Split = Literal["val", "test"]


@dataclass
class Scores:
    """What a task adds to the losses at the end of training."""

    values: dict[str, float] = field(default_factory=dict)  # rows of the tidy table, such as `bleu`
    details: dict[str, Any] = field(default_factory=dict)  # for the report, such as sample translations


class Task:
    """Built as `Task(folder, **options)`, where paths in options are relative to `folder`.

    The constructor checks the data, and raises InputError if they cannot serve. It runs once while planning and again
    in every worker, so anything slow is cached on disk.
    """

    path_options: ClassVar[tuple[str, ...]] = ("data",)  # left out of identities, where `data["sha256"]` stands in
    reports_accuracy: ClassVar[bool] = False

    geometry: Geometry
    data: dict[str, Any]  # for the record: `name` (never an absolute path), `sha256` of the content, and any sizes

    def train_batch(self, rng: np.random.Generator, size: int) -> Batch:
        """A training batch, which depends on `rng` and `size` alone."""
        raise NotImplementedError

    def held_out(self, split: Split, size: int, examples: int) -> Iterator[Batch]:
        """Up to `examples` examples spread over the split, the same ones every time, in batches of up to `size`.

        Nothing, if the data have no such split.
        """
        raise NotImplementedError

    def scores(self, model: nn.Module, device: torch.device, losses: dict[Split, float]) -> Scores:
        """Final scores beyond loss and accuracy. The model is in evaluation mode; `losses` are its final ones."""
        return Scores()
