"""What the probes share: running a model on its plainest path, without leaving a mark on it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import chain
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import CheckpointFunction

from harness.kernels.choice import reference_only


def device_of(model: nn.Module) -> torch.device:
    return next((tensor.device for tensor in chain(model.parameters(), model.buffers())), torch.device("cpu"))


def main_output(output: Any) -> Tensor:
    """A module's result: the tensor itself, a Hugging Face model's logits, or the first of several."""
    if isinstance(output, Tensor):
        return output
    return output.logits if hasattr(output, "logits") else main_output(output[0])


def forked_rng(device: torch.device) -> AbstractContextManager[None]:
    return torch.random.fork_rng(devices=[device] if device.type == "cuda" else [])


@contextmanager
def borrowed(
    model: nn.Module,
    *,
    training: bool,
    parameter: Callable[[Tensor], Tensor] = Tensor.detach,
    buffer: Callable[[Tensor], Tensor] = Tensor.clone,
) -> Iterator[None]:
    """Lend out the model with stand-ins for its tensors, and a fixed random stream.

    Afterwards its gradients, buffers, attributes, hooks and modes are as they were. Unlike a deep copy, this costs no
    second set of weights and serves models that cannot be copied.
    """
    device = device_of(model)
    stand_ins: dict[int, Tensor] = {}  # tied tensors stay tied

    def stand_in(tensor: Tensor) -> Tensor:
        if id(tensor) not in stand_ins:
            if isinstance(tensor, nn.Parameter):
                stand_ins[id(tensor)] = nn.Parameter(parameter(tensor.detach()), tensor.requires_grad)
            else:
                stand_ins[id(tensor)] = buffer(tensor.detach())
        return stand_ins[id(tensor)]

    with ExitStack() as undo:
        undo.enter_context(forked_rng(device))
        torch.default_generator.manual_seed(0)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(0)
        for module in list(model.modules()):
            state = vars(module)
            undo.callback(setattr, module, "training", module.training)  # TorchScript keeps it outside `state`
            undo.callback(_refill, state, dict(state))
            state.update({name: value.copy() for name, value in state.items() if isinstance(value, dict | list)})
            state.update({name: stand_in(value) for name, value in state.items() if isinstance(value, Tensor)})
            state.pop("_compiled_call_impl", None)  # the tracer refuses compiled code even while it runs eagerly
            if "_orig_mod" in module._modules:
                state["forward"] = module.get_submodule("_orig_mod").__call__
            tables: tuple[Any, ...] = (module._parameters, module._buffers)
            for table in tables:
                for name, tensor in list(table.items()):
                    if tensor is not None:
                        undo.callback(table.__setitem__, name, tensor)
                        table[name] = stand_in(tensor)
        model.train(training)
        yield


def _refill(table: dict[str, Any], content: dict[str, Any]) -> None:
    table.clear()
    table.update(content)


@contextmanager
def plain_operators() -> Iterator[None]:
    """No fused kernel, compiled graph or vendor's recurrent layer: they hide their products and second derivatives."""
    backends: Any = torch.backends
    before = backends.mkldnn.enabled, backends.cudnn.enabled, backends.mha.get_fastpath_enabled()
    with ExitStack() as stack:
        stack.enter_context(reference_only())
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        # A reentrant checkpoint can be neither traced nor asked for the gradient of a state.
        stack.enter_context(patch.object(CheckpointFunction, "apply", lambda function, _, *args: function(*args)))
        backends.mkldnn.enabled = backends.cudnn.enabled = False
        backends.mha.set_fastpath_enabled(False)
        try:
            yield
        finally:
            backends.mkldnn.enabled, backends.cudnn.enabled = before[:2]
            backends.mha.set_fastpath_enabled(before[2])
