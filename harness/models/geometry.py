"""What goes into a model and what comes out. Enough to build, count and time one without any data."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

IGNORE = -100  # a target that takes no part in the loss


class Batch(NamedTuple):
    """`model(*inputs)` gives logits [..., vocab] for `targets` [...]. Every tensor's first axis is the batch."""

    inputs: tuple[Tensor, ...]
    targets: Tensor

    def to(self, device: torch.device | str) -> "Batch":
        inputs = tuple(tensor.to(device, non_blocking=True) for tensor in self.inputs)
        return Batch(inputs, self.targets.to(device, non_blocking=True))

    def chunk(self, parts: int) -> list["Batch"]:
        pieces = [tensor.tensor_split(parts) for tensor in (*self.inputs, self.targets)]
        return [Batch(tuple(piece[:-1]), piece[-1]) for piece in zip(*pieces, strict=True)]


@dataclass(frozen=True)
class Geometry:
    """The shape of a task.

    tokens: ids [B, T] -> logits [B, T, vocab]
    images: pixels [B, channels, size, size] -> logits [B, vocab]
    pairs:  source ids [B, S], target ids [B, T] -> logits [B, T, vocab]; id 0 is padding
    """

    inputs: Literal["tokens", "images", "pairs"]
    vocab: int  # symbols, or classes
    context: int = 0  # the longest sequence
    causal: bool = False
    channels: int = 0
    size: int = 0

    def example(self, batch: int) -> Batch:
        """A full-sized batch of noise, the same every time."""
        noise = torch.Generator().manual_seed(0)

        def ids(*shape: int) -> Tensor:
            return torch.randint(int(self.inputs == "pairs"), self.vocab, shape, generator=noise, device="cpu")

        if self.inputs == "images":
            pixels = torch.randn(batch, self.channels, self.size, self.size, generator=noise, device="cpu")
            return Batch((pixels,), ids(batch))
        sequences = 2 if self.inputs == "pairs" else 1
        return Batch(tuple(ids(batch, self.context) for _ in range(sequences)), ids(batch, self.context))
