"""An example of a whole model: any nn.Module from ids [B, T] to logits [B, T, vocab]."""

from torch import Tensor, nn


class Recurrent(nn.Module):
    def __init__(self, vocab: int, hidden: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab, hidden)
        self.gru = nn.GRU(hidden, hidden, batch_first=True)
        self.head = nn.Linear(hidden, vocab)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.gru(self.embedding(ids))[0])


def build(vocab: int, context: int, hidden: int = 64) -> nn.Module:
    return Recurrent(vocab, hidden)
