"""The Numba kernels against the float64 reference."""

import copy
import random
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from harness.errors import InputError
from harness.kernels import cpu, reference
from harness.kernels.choice import kernels_used
from harness.kernels.cpu import threads
from harness.models.build import build
from harness.models.geometry import Geometry
from harness.models.wiring.hc import HC
from harness.models.wiring.mhc import MHC

KINDS = ["mhc", "hc", "static"]


def problem(kind, tokens, n, width, *, seed=0, logit_scale=1.0, dtype=torch.float32, y_dtype=torch.float32):
    generator = torch.Generator().manual_seed(seed)

    def noise(*shape):
        return torch.randn(shape, generator=generator)

    maps = n * (n + 2)
    parameters = {
        "mhc": [noise(n * width, maps) / (n * width) ** 0.5, 1 + noise(3) / 4, noise(maps) * logit_scale],
        "hc": [noise(width, n + 2) / width**0.5 * logit_scale, noise(2), noise(n, n + 2)],
        "static": [noise(n, n + 2)],
    }[kind]
    inputs = [noise(tokens, n, width).to(dtype), noise(tokens, width).to(y_dtype), *parameters]
    return inputs, [noise(tokens, width).to(dtype), noise(tokens, n, width).to(dtype)]


def read(module, kind, x, parameters, rounds=20):
    if kind == "mhc":
        return module.mhc_read(x, *parameters, rounds)
    return module.hc_read(x, *parameters) if kind == "hc" else module.hc_read(x, None, None, *parameters)


def run(module, kind, inputs, cotangents, rounds=20):
    """Every output, and then every gradient."""
    x, y, *parameters = inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    u, carry = read(module, kind, x, parameters, rounds)
    out = carry.write(y)
    return [u, carry.post, carry.res, out, *torch.autograd.grad([u, out], inputs, cotangents)]


def error(actual, expected):
    assert actual.shape == expected.shape
    return ((actual.double() - expected).norm() / expected.norm().clamp(min=1e-30)).item()


def assert_agrees(kind, inputs, cotangents, rounds=20):
    exact = run(reference, kind, [t.double() for t in inputs], [t.double() for t in cotangents], rounds)
    plain, fused = (run(module, kind, inputs, cotangents, rounds) for module in (reference, cpu))
    for index, (ours, theirs, truth) in enumerate(zip(fused, plain, exact, strict=True)):
        assert ours.dtype == theirs.dtype
        limit = 1e-2 if ours.dtype == torch.bfloat16 else max(1e-5, 2 * error(theirs, truth))
        assert error(ours, truth) <= limit, (kind, inputs[0].shape, index)


@pytest.fixture
def three_threads(monkeypatch):
    monkeypatch.setattr(threads, "MIN_ELEMENTS_PER_THREAD", 1)
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n", range(1, 9))
def test_odd_shapes(kind, n):
    draw = random.Random(n)
    for seed, width in enumerate([3, 32, 48, draw.randint(33, 200)]):
        tokens, rounds = draw.choice([1, 5, 31, 32, 33, 75]), draw.choice([1, 2, 20])
        assert_agrees(kind, *problem(kind, tokens, n, width, seed=seed), rounds)


@pytest.mark.parametrize("kind", ["mhc", "hc"])
@pytest.mark.parametrize("seed", range(4))
def test_logits_of_scale_100(kind, seed):
    inputs, cotangents = problem(kind, 200, 4, 20, seed=seed, logit_scale=100)
    assert_agrees(kind, inputs, cotangents)
    if kind == "mhc":  # and where they differ from token to token
        inputs[3] *= 100
        assert_agrees(kind, inputs, cotangents)


def test_tanh_keeps_its_relative_accuracy_near_zero():
    assert_agrees("hc", *problem("hc", 40, 4, 20, logit_scale=1e-6))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("y_dtype", [torch.float32, torch.bfloat16])
def test_bf16(kind, dtype, y_dtype):
    assert_agrees(kind, *problem(kind, 45, 3, 43, dtype=dtype, y_dtype=y_dtype))


def test_bf16_rounds_as_torch_does():
    y = torch.cat([1 + torch.arange(1024) / 1024, torch.tensor([torch.inf, -torch.inf, torch.nan, 3.4e38])])[None]
    _, carry = cpu.hc_read(torch.zeros(1, 1, y.shape[1], dtype=torch.bfloat16), None, None, torch.ones(1, 3))
    torch.testing.assert_close(carry.write(y)[0], y.bfloat16(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("kind", KINDS)
def test_strided_tensors(kind):
    inputs, cotangents = problem(kind, 9, 4, 10)
    inputs, cotangents = ([torch.stack([t, -t], -1)[..., 0] for t in group] for group in (inputs, cotangents))
    assert not any(tensor.is_contiguous() for tensor in inputs + cotangents)
    assert_agrees(kind, inputs, cotangents)


@pytest.mark.parametrize("kind", KINDS)
def test_no_tokens(kind):
    results = run(cpu, kind, *problem(kind, 0, 4, 8))
    assert results[3].shape == (0, 4, 8)
    assert not any(result.any() for result in results)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_a_diverged_token_stays_visible_and_alone(kind, poison):
    inputs, cotangents = problem(kind, 9, 4, 10)
    clean = run(cpu, kind, inputs, cotangents)[3]
    inputs[0][4, 1, 2] = poison
    out = run(cpu, kind, inputs, cotangents)[3]
    assert torch.equal(out.isfinite(), run(reference, kind, inputs, cotangents)[3].isfinite())
    assert torch.equal(out[:4], clean[:4]) and torch.equal(out[5:], clean[5:])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_threads_repeat_bit_for_bit_on_either_pool(kind, dtype, three_threads, monkeypatch):
    case = problem(kind, 140, 4, 9, dtype=dtype)
    assert_agrees(kind, *case)
    first, second = run(cpu, kind, *case), run(cpu, kind, *case)
    monkeypatch.setattr(threads, "openmp_parallel", lambda: None)
    assert all(map(torch.equal, first, second)) and all(map(torch.equal, first, run(cpu, kind, *case)))


def test_parts_cover_the_tokens_and_errors_come_back(three_threads):
    spans = []
    threads.over_tokens(lambda start, stop, scratch: spans.append((start, stop)), torch.zeros(100, 1, 1), 1)
    assert sorted(spans) == [(0, 32), (32, 64), (64, 100)]
    with pytest.raises(ZeroDivisionError):
        threads.over_tokens(lambda start, stop, scratch: 1 / start, torch.zeros(100, 1, 1), 1)


@pytest.mark.parametrize(
    "use",
    [
        lambda u, carry, y: u,
        lambda u, carry, y: carry.res,
        lambda u, carry, y: carry.post,
        lambda u, carry, y: carry.write(y),
        lambda u, carry, y: carry.write(y).sgn() + u.sgn()[:, None],  # their gradients are zeros without memory
        lambda u, carry, y: carry.write(u) * carry.write(y) + carry.res[..., :1] + carry.streams,
        lambda u, carry, y: replace(carry, res=carry.res.mT).write(u),
    ],
)
def test_any_use_of_the_carry_has_the_true_gradient(use):
    def gradients(module):
        x, y, *parameters = inputs = [t.requires_grad_() for t in problem("mhc", 7, 3, 5)[0]]
        loss = use(*read(module, "mhc", x, parameters), y).square().sum()
        return torch.autograd.grad(loss, inputs, materialize_grads=True)

    torch.testing.assert_close(gradients(cpu), gradients(reference), rtol=1e-4, atol=1e-4)


def stack(kernel):
    torch.manual_seed(0)
    return nn.Sequential(MHC(nn.Linear(8, 8), 8, kernel=kernel), HC(nn.Linear(8, 8), 8, kernel=kernel))


def under_autocast(dtype):
    def call(model, x):
        with torch.autocast("cpu", dtype):
            return model(x)

    return call


@pytest.mark.parametrize(
    ("call", "limit"),
    [
        pytest.param(under_autocast(torch.bfloat16), 1e-2, id="bf16 autocast"),
        pytest.param(under_autocast(torch.float16), 1e-2, id="fp16 autocast"),
        pytest.param(lambda model, x: model.bfloat16()(x.bfloat16()), 2e-2, id="bf16 weights"),
        pytest.param(lambda model, x: checkpoint(model, x, use_reentrant=False), 1e-5, id="checkpoint"),
        pytest.param(lambda model, x: torch.compile(model, backend="aot_eager")(x), 1e-5, id="compile"),
    ],
)
def test_layers_compose_with_torch(call, limit):
    fused, exact = stack("fused"), stack("reference").double()
    x = torch.randn(2, 5, 4, 8)
    out, truth = call(fused, x), exact(x.double())
    out.square().sum().backward()
    truth.square().sum().backward()
    assert kernels_used(fused) == ["numba"]
    assert error(out, truth) < limit
    assert error(*(torch.cat([p.grad.flatten() for p in m.parameters()]) for m in (fused, exact))) < limit


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference_equals_training(mode):
    model, x = stack("fused"), torch.randn(3, 4, 8)
    with mode():
        out = model(x)
    assert torch.equal(out, copy.deepcopy(model)(x))


def test_a_second_derivative_is_refused():
    x = torch.randn(3, 4, 8, requires_grad=True)
    with pytest.raises(InputError, match="second derivative"):
        torch.autograd.grad(stack("fused")(x).sum(), x, create_graph=True)


def test_wrong_tensors_never_reach_the_passes():
    x, y, phi, gates, bias = problem("mhc", 3, 4, 8)[0]
    with pytest.raises(InputError, match=r"phi must be \[32, 24\]"):
        cpu.mhc_read(x, phi[1:], gates, bias, 20)
    with pytest.raises(InputError, match="on meta"):
        cpu.mhc_read(x, phi, gates.to("meta"), bias, 20)
    with pytest.raises(InputError, match="float16"):
        cpu.mhc_read(x.half(), phi, gates, bias, 20)
    with pytest.raises(InputError, match="one round"):
        cpu.mhc_read(x, phi, gates, bias, 0)
    with pytest.raises(InputError, match=r"branch's output must be \[3, 8\]"):
        cpu.mhc_read(x, phi, gates, bias, 20)[1].write(y[1:])


@pytest.mark.parametrize("wiring", ["mhc", "hc", "denseformer"])
def test_training_follows_the_reference(wiring):
    geometry = Geometry("tokens", 16, 12, causal=True)
    batch = geometry.example(4)

    def curve(kernel):
        model = build({"wiring": wiring, "kernel": kernel, "width": 16, "depth": 2, "heads": 2}, geometry)
        optimizer, losses = torch.optim.AdamW(model.parameters(), 3e-3), []
        for _ in range(30):
            loss = nn.functional.cross_entropy(model(*batch.inputs).flatten(0, 1), batch.targets.flatten())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        assert (kernels_used(model) == ["reference"]) == (kernel == "reference")
        return losses

    fused = curve("fused")
    assert fused[-1] < 0.75 * fused[0]
    assert fused == pytest.approx(curve("reference"), abs=1e-3)
