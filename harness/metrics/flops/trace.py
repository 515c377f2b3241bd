"""The forward count by module, from fvcore's trace.

The trace holds the calls that the model made (`linear`, `einsum`, `lstm`), where the other counter sees what torch
made of them. fvcore's own handlers count norms, miss attention and recurrent layers, and ignore a broadcast batch, so
they are replaced. Handlers return FLOPs.
"""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from math import prod
from typing import Any

import torch
from fvcore.nn import FlopCountAnalysis
from fvcore.nn.jit_handles import get_shape
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from harness.metrics.flops.meta import RememberShapes
from harness.metrics.flops.operators import attention_flops, is_contraction
from harness.metrics.probe import borrowed, device_of, main_output, plain_operators

Values = list[Any]  # a traced call's inputs or outputs
Handler = Callable[[Values, Values], int]


class Root(nn.Module):
    """Gives the tracer the single tensor that it wants."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> Tensor:
        return main_output(self.model(*inputs))


class TracedConvolutions(TorchFunctionMode):
    """The tracer records a convolution only when it reaches a real device's kernel. This records those that do not."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if not re.fullmatch(r"conv(_transpose)?[123]d", name):
            return func(*args, **(kwargs or {}))
        tracer: Any = torch._C
        state = tracer._get_tracing_state()
        operands = [tracer._get_value_trace(x) for x in args[:2]]
        tracer._set_tracing_state(None)
        try:
            y = func(*args, **(kwargs or {}))
        finally:
            tracer._set_tracing_state(state)
        graph = state.graph()
        settings = [None, [1], [0], [1], "transpose" in name, [0], 1]  # the handler reads only `transposed`
        operands += [graph.insertConstant(setting) for setting in settings]
        output = graph.insertNode(graph.create("aten::convolution", operands)).output()
        output.inferTypeFrom(y)
        tracer._set_value_trace(y, output)
        return y


def traced_flops(model: nn.Module, inputs: Sequence[Tensor]) -> Counter[str]:
    """The FLOPs of each module, without those of its children."""
    with plain_operators(), borrowed(model, training=False), torch.enable_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they say that the trace may not fit other inputs, which it never gets
        analysis = FlopCountAnalysis(Root(model), tuple(inputs)).clear_op_handles().set_op_handle(**HANDLERS)
        analysis.unsupported_ops_warnings(False).uncalled_modules_warnings(False).ancestor_mode("owner")
        with ExitStack() as modes:
            if device_of(model).type == "meta":
                modes.enter_context(RememberShapes())
                modes.enter_context(TracedConvolutions())
            with_children = analysis.by_module()
    own: Counter[str] = Counter()
    for name, flops in with_children.items():
        if name:
            own[name.partition(".")[2]] += int(flops)
            if "." in name:
                own[name.rpartition(".")[0].partition(".")[2]] -= int(flops)
    return own


def size(value: Any) -> int:
    return prod(get_shape(value))


def items(value: Any) -> Values:
    """The members of a traced list."""
    return list(value.node().inputs())


def integers(value: Any) -> list[int] | None:
    return [item.toIValue() for item in items(value)] or value.toIValue()


def product(first: int) -> Handler:
    """Each output is a sum over the last axis of argument `first`."""
    return lambda inputs, outputs: 2 * size(outputs[0]) * get_shape(inputs[first])[-1]


def addbmm(inputs: Values, outputs: Values) -> int:
    return 2 * size(inputs[1]) * get_shape(inputs[2])[-1]


def grouped_product(inputs: Values, outputs: Values) -> int:
    left, right = get_shape(inputs[0]), get_shape(inputs[1])
    return 2 * prod(left if len(right) == 3 else left[-2:]) * right[-1]


def tensordot(inputs: Values, outputs: Values) -> int:
    return 2 * size(outputs[0]) * prod(get_shape(inputs[0])[axis] for axis in integers(inputs[2]) or [])


def bilinear(inputs: Values, outputs: Values) -> int:
    _, first, second = get_shape(inputs[2])
    return 2 * size(outputs[0]) * (first + 1) * second


def einsum(inputs: Values, outputs: Values) -> int:
    """Contract pair by pair, in torch's order. A pair with nothing to sum is an elementwise product."""
    sources, arrow, target = inputs[0].toIValue().replace(" ", "").replace("...", ".").partition("->")
    operands: list[dict[str, int]] = []  # the axes along which each varies
    for term, value in zip(sources.split(","), items(inputs[1]), strict=True):
        shape = get_shape(value)
        before, _, after = term.partition(".")
        labels = [*before, *(f".{i}" for i in range(len(shape) - len(before + after), 0, -1)), *after]
        operands.append({label: length for label, length in zip(labels, shape, strict=True) if length > 1})
    kept = set(target) if arrow else {"."} | {label for label in sources if sources.count(label) == 1}
    path = integers(inputs[2])
    flops = 0
    for step in range(len(operands) - 1):
        pair = sorted(path[2 * step : 2 * step + 2]) if path else [0, 1]
        right, left = operands.pop(pair[1]), operands.pop(pair[0])
        result = {a: n for a, n in (left | right).items() if a[0] in kept or any(a in other for other in operands)}
        if summed := (left.keys() & right.keys()) - result.keys():
            flops += 2 * prod(result.values()) * prod(left[axis] for axis in summed)
        operands.insert(len(operands) if path else 0, result)
    return flops


def convolution(inputs: Values, outputs: Values) -> int:
    return (transposed_convolution if inputs[6].toIValue() else direct_convolution)(inputs, outputs)


def direct_convolution(inputs: Values, outputs: Values) -> int:
    return 2 * size(outputs[0]) * prod(get_shape(inputs[1])[1:])


def transposed_convolution(inputs: Values, outputs: Values) -> int:
    return 2 * size(inputs[0]) * prod(get_shape(inputs[1])[1:])


def attention(inputs: Values, outputs: Values) -> int:
    q, k, v = map(get_shape, inputs[:3])
    return attention_flops([*get_shape(outputs[0])[:-1], q[-1]], k, v)


def recurrent(inputs: Values, outputs: Values) -> int:
    """Every weight matrix meets every token once."""
    packed = inputs[3].node().kind() == "prim::ListConstruct"
    weights = [shape for shape in map(get_shape, items(inputs[3 if packed else 2])) if len(shape) == 2]
    return 2 * prod(get_shape(inputs[0])[:-1]) * sum(map(prod, weights))


def recurrent_cell(inputs: Values, outputs: Values) -> int:
    return 2 * get_shape(inputs[0])[0] * (size(inputs[2]) + size(inputs[3]))


def contraction(factors: Values, axes: list[int] | None) -> int:
    shapes = [get_shape(factor) for factor in factors]
    if None in shapes or factors[0].unique() == factors[1].unique():
        return 0
    real = all(factor.type().dtype().is_floating_point for factor in factors)
    counts = real and is_contraction(shapes, [factor.requires_grad() for factor in factors], axes)
    return 2 * prod(torch.broadcast_shapes(*shapes)) if counts else 0


def summed_product(inputs: Values, outputs: Values) -> int:
    if inputs[0].node().kind() != "aten::mul":
        return 0
    return contraction(items(inputs[0]), integers(inputs[1]) if len(inputs) > 2 else None)


def vector_products(inputs: Values, outputs: Values) -> int:
    return contraction(inputs[:2], [inputs[2].toIValue()])


_BY_NAMES: dict[str, Handler] = {
    "linear matmul linalg_matmul mm bmm mv dot vdot inner": product(0),
    "addmm addmm_ baddbmm baddbmm_ addmv addmv_": product(1),
    "addbmm addbmm_": addbmm,
    "_grouped_mm": grouped_product,
    "tensordot": tensordot,
    "bilinear": bilinear,
    "einsum": einsum,
    "_convolution convolution": convolution,
    "_convolution_mode": direct_convolution,
    "scaled_dot_product_attention": attention,
    "lstm gru rnn_tanh rnn_relu": recurrent,
    "lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell": recurrent_cell,
    "sum": summed_product,
    "linalg_vecdot cosine_similarity": vector_products,
}
HANDLERS = {f"aten::{name}": handler for names, handler in _BY_NAMES.items() for name in names.split()}
