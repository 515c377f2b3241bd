"""The iteration against the SVD of the whole Jacobian."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd.functional import jacobian
from torch.utils.checkpoint import checkpoint

from harness.metrics.depths import repeated_blocks
from harness.metrics.stability import MAX_DEPTHS, measure_stability
from harness.models.build import build
from harness.models.geometry import Batch, Geometry

GEOMETRY = Geometry("tokens", 11, 4, causal=True)


def loss(logits, targets):
    return F.cross_entropy(logits.flatten(0, -2), targets.flatten())


def norm_of(function, x):
    return torch.linalg.matrix_norm(jacobian(function, x).reshape(-1, x.numel()), 2).item()


def rms(x):
    return x.square().mean().sqrt().item()


def tapped(model, inputs, depth=None, state=None):
    """Every tap's output, with the one at `depth` replaced."""
    seen = []

    def hook(module, args, x):
        seen.append(state if len(seen) == depth else x)
        return seen[-1]

    hooks = [module.register_forward_hook(hook) for name, module in model.named_modules() if name.endswith("tap")]
    model(*inputs)
    for handle in hooks:
        handle.remove()
    return seen


@pytest.mark.parametrize(
    ("options", "geometry"),
    [
        ({"wiring": "residual", "init_std": 0.02}, GEOMETRY),
        ({"wiring": "residual"}, GEOMETRY),
        ({"wiring": "denseformer"}, GEOMETRY),
        ({"wiring": "mhc", "streams": 2, "rounds": 2, "depth": 1, "kernel": "reference"}, GEOMETRY),
        ({"depth": 1}, Geometry("pairs", 11, 4, causal=True)),
    ],
)
def test_wirings_against_the_svd(options, geometry):
    model = build({"width": 8, "heads": 2, "depth": 2, "init_std": 0.3} | options, geometry).eval()
    batch = geometry.example(3)
    example = [x[:1] for x in batch.inputs]
    found, states = measure_stability(model, batch, loss), tapped(model, example)
    assert found["depth"] == list(range(len(states)))
    exact = [norm_of(lambda x, d=d: tapped(model, example, d, x)[-1], states[d].detach()) for d in found["depth"]]
    assert found["jacobian_norm"] == pytest.approx(exact, rel=0.005)


class Stack(nn.Module):
    """A user's model. `step(block, x)` applies one block."""

    def __init__(self, step, depth=3, layout=lambda x: x):
        super().__init__()
        torch.manual_seed(0)
        self.embedding, self.head = nn.Embedding(11, 6).requires_grad_(False), nn.Linear(6, 11)
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6)) for _ in range(depth))
        self.step, self.layout = step, layout

    def run(self, x, start, stop):
        for block in self.blocks[start:stop]:
            x = self.step(block, x)
        return x

    def forward(self, ids):
        x = self.layout(self.embedding(ids))
        return self.head(self.run(x, 0, None)).reshape(*ids.shape, 11)


@pytest.mark.parametrize(
    "layout",
    [lambda x: x, lambda x: x.transpose(0, 1), lambda x: x.flatten(0, 1), lambda x: x.transpose(0, 1).flatten(0, 1)],
    ids=["batch first", "time first", "flat", "interleaved"],
)
@pytest.mark.parametrize(("step", "last"), [(lambda f, x: f(x), 3), (lambda f, x: x + f(x), 2)], ids=["chain", "skip"])
def test_a_users_blocks(step, last, layout):
    model, batch = Stack(step, layout=layout), GEOMETRY.example(3)
    found = measure_stability(model, batch, loss)
    assert found["depth"] == list(range(last + 1))
    for depth in found["depth"]:
        one = model.run(layout(model.embedding(batch.inputs[0][:1])), 0, depth).detach()
        exact = norm_of(lambda x, depth=depth: model.run(x, depth, last), one)
        assert found["jacobian_norm"][depth] == pytest.approx(exact, rel=0.005)
        x = model.run(layout(model.embedding(batch.inputs[0])), 0, depth).detach().requires_grad_()
        loss(model.head(model.run(x, depth, None)).reshape(3, 4, 11), batch.targets).backward()
        assert found["activation_rms"][depth] == pytest.approx(rms(x), rel=1e-5)
        assert found["gradient_rms"][depth] == pytest.approx(rms(x.grad), rel=1e-5)


@pytest.mark.parametrize("gain", [0.0, 0.5, 10.0, math.inf])
def test_a_known_gain_over_many_depths(gain):
    model = nn.Sequential(*(nn.Linear(4, 4, bias=False) for _ in range(21)))
    for layer in model:
        layer.weight.data = gain * torch.eye(4).roll(1, 0)
    found = measure_stability(model, Batch((torch.ones(2, 4),), torch.tensor([0, 1])), loss)
    assert len(found["depth"]) == MAX_DEPTHS and found["depth"][0] == 0 and found["depth"][-1] == 21
    expected = [math.nan if gain == math.inf else gain ** (21 - depth) for depth in found["depth"][:-1]]
    assert found["jacobian_norm"] == pytest.approx([*expected, 1], rel=1e-4, nan_ok=True)


def test_a_model_without_a_second_derivative_gets_no_wrong_norm():
    class Opaque(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 3 * x)
        backward = staticmethod(lambda ctx, g: 3 * g.detach())

    with pytest.warns(UserWarning, match="differentiated twice"):
        found = measure_stability(Stack(lambda f, x: x + Opaque.apply(f(x))), GEOMETRY.example(2), loss)
    assert math.isnan(found["jacobian_norm"][0]) and found["gradient_rms"][0] > 0


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoints_change_nothing(reentrant):
    steps = (lambda f, x: x + f(x), lambda f, x: x + checkpoint(f, x, use_reentrant=reentrant))
    plain, checkpointed = (measure_stability(Stack(step), GEOMETRY.example(2), loss) for step in steps)
    assert plain == checkpointed


def test_blocks_win_over_the_experts_inside_them():
    blocks = [nn.Sequential(*(nn.Linear(2, 2) for _ in range(5))) for _ in range(2)]
    assert repeated_blocks(nn.Sequential(nn.Embedding(2, 2), *blocks, nn.Linear(2, 2))) == blocks


def test_no_repeated_blocks():
    assert measure_stability(nn.Sequential(nn.Embedding(11, 4), nn.Linear(4, 11)), GEOMETRY.example(2), loss) is None
