"""A shortcut for the meta device, where torch works out most shapes in Python, again for each layer."""

from collections.abc import Hashable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode


class RememberShapes(TorchDispatchMode):
    """Answer a repeated call on meta tensors with a new tensor shaped like the first answer."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # compilation is off while counting, and torch's guard against it is slow to import and to call

    def __init__(self) -> None:
        super().__init__()
        self.answers: dict[Hashable, tuple[torch.Size, tuple[int, ...], torch.dtype]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not (makes_one_new_tensor(func) and args and isinstance(args[0], Tensor) and args[0].is_meta):
            return func(*args, **kwargs)
        call = (func, describe(args), describe(tuple(kwargs.items())))
        if call in self.answers:
            shape, strides, dtype = self.answers[call]
            return torch.empty_strided(shape, strides, dtype=dtype, device="meta")
        result = func(*args, **kwargs)
        if type(result) is Tensor and result.is_meta and result.layout == torch.strided:
            self.answers[call] = result.shape, result.stride(), result.dtype
        return result


@cache
def makes_one_new_tensor(func: Any) -> bool:
    if not isinstance(func, torch._ops.OpOverload) or func.namespace != "aten":
        return False
    schema = func._schema
    return not schema.is_mutable and len(schema.returns) == 1 and schema.returns[0].alias_info is None


def describe(value: Any) -> object:
    if isinstance(value, Tensor):
        return (value.shape, value.stride(), value.dtype) if value.layout == torch.strided else object()
    return tuple(map(describe, value)) if isinstance(value, list | tuple) else (type(value), value)
