"""Masked language modelling, as in BERT (Devlin et al., 2019): restore hidden tokens from both sides."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from annotated_types import Gt, Le
from torch import nn

from harness.models.geometry import IGNORE, Batch
from harness.registry import TASKS
from harness.tasks.base import Scores, Split
from harness.tasks.lm import LanguageModelling


@TASKS.register("mlm")
class MaskedLanguageModelling(LanguageModelling):
    """Prediction of masked tokens in text."""

    reports_accuracy = True

    def __init__(self, folder: Path, *, mask_rate: Annotated[float, Gt(0), Le(1)] = 0.15, **options: Any) -> None:
        super().__init__(folder, **options)
        self.mask_id = self.corpus.vocab
        self.chosen = max(1, round(mask_rate * self.geometry.context))  # per window, so none is without a target
        self.geometry = replace(self.geometry, vocab=self.mask_id + 1, causal=False)

    def train_batch(self, rng: np.random.Generator, size: int) -> Batch:
        ids = super().train_batch(rng, size).inputs[0].numpy()
        return self._mask(ids, rng.random((size, 3, self.geometry.context)))

    def held_out(self, split: Split, size: int, examples: int) -> Iterator[Batch]:
        rng = np.random.default_rng(list(f"masks {split}".encode()))
        for batch in super().held_out(split, size, examples):
            ids = batch.inputs[0].numpy()
            # Drawn row by row, so the masks do not depend on the size of the batches.
            yield self._mask(ids, rng.random((len(ids), 3, self.geometry.context)))

    def scores(self, model: nn.Module, device: torch.device, losses: dict[Split, float]) -> Scores:
        return Scores()  # a masked loss is no code length, so there are no bits per byte

    def _mask(self, ids: np.ndarray, noise: np.ndarray) -> Batch:
        """Of the chosen tokens, 80% become the mask, 10% a random token, and 10% stay."""
        place, fate, symbol = noise.swapaxes(0, 1)  # each [B, T]
        chosen = place <= np.sort(place)[:, self.chosen - 1, None]
        shown = np.select(
            [~chosen | (fate >= 0.9), fate < 0.8], [ids, self.mask_id], (symbol * self.mask_id).astype(np.int64)
        )
        return Batch((torch.from_numpy(shown),), torch.from_numpy(np.where(chosen, ids, IGNORE)))
