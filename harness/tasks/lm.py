"""Causal language modelling: predict each next token of a window of text."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import nn

from harness.data import corpus
from harness.data.sampling import in_batches, spread
from harness.errors import InputError
from harness.models.geometry import Batch, Geometry
from harness.registry import TASKS, Count
from harness.tasks.base import Scores, Split, Task


@TASKS.register("lm")
class LanguageModelling(Task):
    """Next-token prediction on text."""

    path_options = ("data", "tokenizer")

    def __init__(
        self,
        folder: Path,
        *,
        data: str | list[str] = "sympy",
        tokenizer: str = "bytes",
        context: Count = 32,
        split: tuple[float, float, float] = corpus.DEFAULT_SPLIT,
        column: str = "text",
        encoding: str = "utf-8",
    ) -> None:
        self.corpus = corpus.load(folder, data, tokenizer, split, column, encoding)
        for name, ids in self.corpus.ids.items():
            if len(ids) <= context:
                raise InputError(
                    f"the data {self.corpus.record['name']!r} are too short: the {name} split has {len(ids)} tokens, "
                    f"and a context of {context} needs {context + 1}; add data, or change `context` or `split`"
                )
        self.geometry = Geometry("tokens", self.corpus.vocab, context, causal=True)
        self.data = self.corpus.record | {f"{name}_tokens": len(ids) for name, ids in self.corpus.ids.items()}

    def train_batch(self, rng: np.random.Generator, size: int) -> Batch:
        starts = rng.integers(len(self.corpus.ids["train"]) - self.geometry.context, size=size)
        return self._batch("train", starts)

    def held_out(self, split: Split, size: int, examples: int) -> Iterator[Batch]:
        if split in self.corpus.ids:
            windows = (len(self.corpus.ids[split]) - 1) // self.geometry.context  # no target is scored twice
            for starts in in_batches(spread(windows, examples) * self.geometry.context, size):
                yield self._batch(split, starts)

    def scores(self, model: nn.Module, device: torch.device, losses: dict[Split, float]) -> Scores:
        ids, sizes = self.corpus.ids, self.corpus.size_bytes
        return Scores(
            {
                f"{split}_bits_per_byte": nats / math.log(2) * len(ids[split]) / sizes[split]
                for split, nats in losses.items()
                if sizes.get(split)
            }
        )

    def _batch(self, split: str, starts: np.ndarray) -> Batch:
        positions = starts[:, None] + np.arange(self.geometry.context + 1)  # [B, T + 1]
        ids = torch.from_numpy(np.asarray(self.corpus.ids[split][positions], np.int64))
        return Batch((ids[:, :-1].clone(),), ids[:, 1:].clone())
