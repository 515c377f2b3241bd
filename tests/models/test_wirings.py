"""Each wiring against its paper's equations, written out slowly."""

from functools import partial
from itertools import combinations, permutations

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from harness.models.geometry import Geometry
from harness.models.site import Sublayer

IMAGES = Geometry("images", 5, channels=2, size=6)
EYE = torch.eye(4, dtype=torch.float64)


@pytest.fixture
def stack(tiny):
    return lambda wiring, **options: tiny(shake=True, wiring=wiring, **options).stack


def rms_norm(x):
    return x / (x.square().mean(-1, keepdim=True) + 1e-6).sqrt()


def test_plain_and_residual(stack, x):
    for wiring, skip in [(stack("plain"), 0), (stack("residual"), 1)]:
        h = x
        for layer in wiring.layers:
            h = skip * h + layer.mixer(F.layer_norm(h, (8,), layer.norm.weight))
        assert_close(wiring(x), h)


def test_post_norm(stack, x):
    wiring, h = stack("post-norm"), x
    for layer, norm in zip(wiring.layers, wiring.norms, strict=True):
        h = F.layer_norm(h + layer.mixer(h), (8,), norm.weight)
    assert_close(wiring(x), h)


@pytest.mark.parametrize("shortcut", ["pad", "project"])
def test_post_activation_is_the_original_resnet(tiny, shortcut):
    options = {"backbone": "convolutional", "block": ("conv2d-pair",), "norm": "batch", "stem": "full", "depth": 1}
    model = tiny(IMAGES, shake=True, wiring="post-activation", shortcut=shortcut, **options).train()
    stage = model.layers[-1]
    branch, last_norm = stage.layers[0].mixer
    _, first, first_norm, _, second = branch.layers

    def unit(image, conv, norm, stride):
        image = F.conv2d(image, conv.weight, stride=stride, padding=conv.weight.shape[-1] // 2)
        return F.batch_norm(image, None, None, norm.weight, norm.bias, training=True)

    image = torch.rand(3, 4, 6, 6, dtype=torch.float64)
    kept = image[..., ::2, ::2]
    skip = torch.cat([kept, 0 * kept], 1) if shortcut == "pad" else unit(image, *stage.shortcut, 2)
    expected = (skip + unit(unit(image, first, first_norm, 2).relu(), second, last_norm, 1)).relu()
    assert_close(stage(image.flatten(2).mT), expected.flatten(2).mT)


def test_densenet(stack, x):
    wiring, features = stack("densenet", growth=3), [x]
    for read, layer, write in zip(wiring.reads, wiring.layers, wiring.writes, strict=True):
        features.append(layer(torch.cat(features, -1) @ read.weight.T) @ write.weight.T)
    assert [feature.shape[-1] for feature in features] == [8, 3, 3, 3, 3]
    assert_close(wiring(x), torch.cat(features, -1) @ wiring.out.weight.T)


def fractal_of_three_columns(stack, **options):
    wiring = stack("fractalnet", depth=4, block=("mlp",), **options)
    return wiring, [module for module in wiring.modules() if isinstance(module, Sublayer)]


def test_fractalnet_merges_joins_that_meet(stack, x):
    wiring, (a1, a2, b1, a3, a4, b2, c) = fractal_of_three_columns(stack)
    middle = (a2(a1(x)) + b1(x)) / 2
    assert_close(wiring(x), (a4(a3(middle)) + b2(middle) + c(x)) / 3)


def test_global_drop_path_follows_one_column(stack):
    wiring, (a1, a2, b1, a3, a4, b2, c) = fractal_of_three_columns(stack, global_drop_path=0.5, local_drop_path=0.0)
    x = torch.randn(1, 1, 8, dtype=torch.float64)
    outcomes = torch.cat([a4(a3(a2(a1(x)))), b2(b1(x)), c(x), wiring(x)])  # the columns, and nothing dropped
    seen = (wiring.train()(x.expand(3000, 1, 8))[:, None] - outcomes).abs().amax((2, 3)) < 1e-6
    assert seen.sum(1).eq(1).all()
    assert seen.double().mean(0).tolist() == pytest.approx([1 / 6, 1 / 6, 1 / 6, 1 / 2], abs=0.03)


def test_local_drop_path_keeps_an_input_and_takes_the_mean(stack):
    shares = stack("fractalnet", local_drop_path=0.4).shares(2, torch.full((20000,), -1))
    assert set(shares.unique().tolist()) == {0, 0.5, 1}
    assert shares.sum(0).eq(1).all()
    assert (shares[0] == 0.5).double().mean() == pytest.approx(0.6**2, abs=0.01)


def denseformer(wiring, x, dilation, period, block):
    outputs, averages = [x], [x]
    for i, sublayers in enumerate(wiring.blocks, 1):
        outputs.append(block(sublayers, averages[-1]))
        if i % period:
            averages.append(outputs[i])
        else:
            sources = [outputs[j] for j in range(i + 1) if (i - j) % dilation == 0]
            averages.append(sum(a * source for a, source in zip(wiring.averages[str(i)].weight, sources, strict=True)))
    return outputs, averages


@pytest.mark.parametrize(("dilation", "period"), [(1, 1), (2, 1), (1, 2), (4, 3)])
def test_denseformer_and_its_skip_path(stack, x, dilation, period):
    wiring = stack("denseformer", depth=7, dilation=dilation, period=period)

    def block(sublayers, h):
        for sublayer in sublayers:
            h = h + sublayer(h)
        return h

    assert_close(wiring(x), denseformer(wiring, x, dilation, period, block)[1][-1])

    start = torch.ones((), dtype=torch.float64, requires_grad=True)
    outputs, averages = denseformer(wiring, start, dilation, period, lambda _, h: h + 0)
    forward = [torch.autograd.grad(average, start, retain_graph=True)[0] for average in averages]
    path = wiring.skip_path(x)
    assert_close(path.prefix.flatten(), torch.stack(forward))
    assert_close(path.suffix.flatten(), torch.stack(torch.autograd.grad(averages[-1], outputs)))


def check_streams(wiring, x, maps):
    """X' = H_res X + H_post^T F(H_pre X), where `maps(layer, X)` gives the three for one token's X [N, D]."""
    state, applied = torch.stack([x] * 4, 2), []
    for layer in wiring.layers:
        per_token = [maps(layer, token) for token in state.flatten(0, 1)]
        pre, post, res = (torch.stack(part).unflatten(0, x.shape[:2]) for part in zip(*per_token, strict=True))
        y = layer.branch(torch.einsum("btn,btnd->btd", pre, state))
        state = torch.einsum("btij,btjd->btid", res, state) + post[..., None] * y[:, :, None]
        applied.append(res.flatten(0, 1))
    assert_close(wiring(x), state.sum(2))
    path, (h1, h2, h3, h4) = wiring.skip_path(x), applied
    assert_close(path.prefix[2], h3 @ h2 @ h1)
    assert_close(path.suffix[1], h4 @ h3 @ h2)
    return torch.stack(applied)


@pytest.mark.parametrize("dynamic", [True, False])
def test_hc(stack, x, dynamic):
    def maps(layer, state):
        a_m, b, a_r = layer.static[:, 0], layer.static[:, 1], layer.static[:, 2:]
        if dynamic:
            (s_a, s_b), normed = layer.scales, rms_norm(state)
            a_m = a_m + s_a * torch.tanh(normed @ layer.weight[:, 0])
            b = b + s_b * torch.tanh(normed @ layer.weight[:, 1])
            a_r = a_r + s_a * torch.tanh(normed @ layer.weight[:, 2:])
        return a_m, b, a_r.T

    check_streams(stack("hc", dynamic=dynamic), x, maps)


@pytest.mark.parametrize("fixed", [c for n in range(4) for c in combinations(("pre", "post", "res"), n)], ids=str)
def test_hc_ablation(stack, x, fixed):
    def maps(layer, state):
        def learned(name, scale):
            part = layer.maps[name]
            return part.static + layer.scales[scale] * torch.tanh(rms_norm(state) @ part.weight)

        return (
            EYE.sum(0) / 4 if "pre" in fixed else learned("pre", 0)[:, 0],
            EYE.sum(0) if "post" in fixed else learned("post", 1)[:, 0],
            EYE if "res" in fixed else learned("res", 0).T,
        )

    check_streams(stack("hc-ablation", fixed=fixed), x, maps)


def gated_maps(layer, state, mixing):
    raw = rms_norm(state.flatten()) @ layer.phi
    pre = torch.sigmoid(layer.gates[0] * raw[:4] + layer.bias[:4])
    post = 2 * torch.sigmoid(layer.gates[1] * raw[4:8] + layer.bias[4:8])
    return pre, post, mixing(layer.gates[-1] * raw[8:] + layer.bias[8:])


def test_mhc(stack, x):
    def sinkhorn(logits):
        matrix = logits.view(4, 4).exp()
        for _ in range(5):
            matrix = matrix / matrix.sum(0)
            matrix = matrix / matrix.sum(1)[:, None]
        return matrix

    check_streams(stack("mhc", rounds=5), x, partial(gated_maps, mixing=sinkhorn))


def permutation_mixture(logits):
    return sum(share * EYE[list(order)] for share, order in zip(logits.softmax(0), permutations(range(4)), strict=True))


def kronecker_product(logits):
    first, second = (torch.stack([shares, shares.flip(0)]) for shares in logits.view(2, 2).softmax(1))
    return torch.kron(first, second)


@pytest.mark.parametrize(
    ("name", "mixing"),
    [("identity-hc", lambda _: EYE), ("mhc-lite", permutation_mixture), ("kromhc", kronecker_product)],
)
def test_successors_of_mhc_are_exactly_doubly_stochastic(stack, x, name, mixing):
    wiring = stack(name)
    with torch.no_grad():
        for layer in wiring.layers:
            layer.bias.normal_()  # away from the identity
    applied = check_streams(wiring, x, partial(gated_maps, mixing=mixing))
    assert (applied >= 0).all()
    assert (torch.stack([applied.sum(-1), applied.sum(-2)]) - 1).abs().max() < 1e-12


@pytest.mark.parametrize(("name", "size"), [("attnres", 1), ("attnres-block", 4)])
def test_attention_residuals(stack, x, name, size):
    wiring = stack(name, depth=5, groups=3)  # 10 sublayers, in groups of 4, 4 and 2
    h, outputs = x, []
    for layer, read in zip(wiring.layers, wiring.reads, strict=True):
        outputs.append(layer(h))
        sources = [x, *(sum(outputs[start : start + size]) for start in range(0, len(outputs), size))]
        scores = [torch.exp(rms_norm(source) @ read.query)[..., None] for source in sources]
        h = sum(score * source for score, source in zip(scores, sources, strict=True)) / sum(scores)
    assert_close(wiring(x), h)
