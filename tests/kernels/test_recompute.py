import gc
import weakref

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from harness.kernels.choice import kernels_used, reference_only
from harness.models.build import build
from harness.models.geometry import Geometry
from harness.models.wiring.recompute import span_length

GEOMETRY = Geometry("tokens", vocab=11, context=16, causal=True)
(IDS,), _ = GEOMETRY.example(2)


def make(recompute, wiring="mhc", kernel="reference", **options):
    options = {"width": 32, "depth": 4, "block": ("mlp",), "rounds": 3, **options}
    model = build({"wiring": wiring, "kernel": kernel, "recompute": recompute, **options}, GEOMETRY)
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model


def gradients(model, loss, **options):
    return torch.autograd.grad(loss, [p for p in model.parameters() if p.requires_grad], **options)


def assert_equal(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


class LiveBytes(TorchDispatchMode):
    """Watches the storages that operators make, so that it sees what is kept outside autograd too."""

    def __init__(self):
        super().__init__()
        self.storages = weakref.WeakSet()
        self.peak = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if not operator.is_view:
            self.storages.update(t.untyped_storage() for t in tree_leaves(result) if isinstance(t, torch.Tensor))
            self.peak = max(self.peak, self.now())
        return result

    def now(self):
        return sum(storage.nbytes() for storage in self.storages)


@pytest.mark.parametrize("kernel", ["reference", "fused"])
@pytest.mark.parametrize("options", [{"depth": 7}, {"wiring": "hc"}, {"wiring": "hc", "dynamic": False, "depth": 1}])
@pytest.mark.parametrize("autocast", [False, True])
def test_gradients_are_identical_and_no_branch_runs_twice(kernel, options, autocast):
    results = []
    for recompute in (False, True):
        model, calls = make(recompute, kernel=kernel, dropout=0.2, **options), []
        model.stack.layers[0].branch.register_forward_hook(lambda *_, calls=calls: calls.append(1))
        with torch.autocast("cpu", enabled=autocast):
            loss = model(IDS).float().square().mean()
        results.append((loss, gradients(model, loss)))
        assert len(calls) == 1
        assert (kernels_used(model) == ["reference"]) == (kernel == "reference")
    assert_equal(*results)


@pytest.mark.parametrize("kernel", ["reference", "fused"])
def test_memory_falls_by_the_streams_that_are_not_kept(kernel):
    layers, streams, width_bytes = 12, 4, IDS.numel() * 32 * 4
    kept, peak = {}, {}
    gc.disable()  # a reference cycle would hold a step's activations into the next
    try:
        for recompute in (False, True):
            model = make(recompute, kernel=kernel, depth=layers, rounds=1).requires_grad_(False)
            model.embedding.requires_grad_()  # weights' gradients would hide the activations at this size
            with LiveBytes() as live:
                loss = model(IDS).sum()
                kept[recompute] = live.now()
                gradients(model, loss)
            peak[recompute] = live.peak
            assert live.now() < width_bytes
    finally:
        gc.enable()
    spans = layers // span_length(layers, streams)
    assert kept[False] - kept[True] >= (layers - spans) * streams * width_bytes
    assert peak[True] < peak[False]


def test_span_length_minimises_the_papers_cost():
    assert span_length(60, 4) == min(range(1, 61), key=lambda length: 4 * 60 / length + 6 * length)
    assert span_length(1, 1) == 1


def test_frozen_layers_and_a_second_backward_pass():
    plain, model = make(False), make(True)
    for each in (plain, model):
        each.embedding.requires_grad_(False)
        each.stack.layers[0].requires_grad_(False)
    expected, loss = gradients(plain, plain(IDS).sum()), model(IDS).sum()
    assert_equal(gradients(model, loss, retain_graph=True), expected)
    assert_equal(gradients(model, loss), expected)


def test_under_torch_compile():
    plain, model = make(False, depth=2), make(True, depth=2)
    torch.compiler.reset()
    loss = torch.compile(model, backend="aot_eager")(IDS).sum()
    torch.testing.assert_close(gradients(model, loss), gradients(plain, plain(IDS).sum()))


def test_flop_counts_leave_the_replay_out():
    counts = []
    for recompute in (False, True):
        model = make(recompute)
        with reference_only(), FlopCounterMode(display=False) as counter:
            model(IDS).sum().backward()
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1]


def test_a_replay_that_differs_is_refused():
    model = make(True)
    loss = model(IDS).sum()
    model.stack.layers[-1].rounds += 1
    with pytest.raises(RuntimeError, match="another path"):
        loss.backward()
