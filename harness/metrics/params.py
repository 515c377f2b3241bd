"""The number of parameters."""

from torch import nn


def count_params(model: nn.Module) -> int:
    """Every parameter, frozen ones included and tied ones once. Buffers do not count."""
    return sum(parameter.numel() for parameter in model.parameters())
