"""Each mixer against its paper's equations, written out slowly."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from harness.models.geometry import Geometry
from harness.registry import MIXERS

MASKED = Geometry("tokens", 11, context=6)
CAUSAL = Geometry("tokens", 11, context=6, causal=True)


@pytest.fixture
def mixer(tiny):
    def make(name, geometry=MASKED, **options):
        return tiny(geometry, shake=True, block=(name,), depth=1, **options).stack.layers[0].mixer

    return make


def heads(attention, x):
    return [part.unflatten(-1, (2, 4)).transpose(1, 2) for part in attention.qkv(x).chunk(3, -1)]


def test_attention_turns_pairs_of_channels_by_position(mixer, x):
    attention = mixer("attention", CAUSAL)
    q, k, v = heads(attention, x)
    turn = torch.exp(1j * torch.arange(6.0)[:, None] * torch.tensor([1, 0.01]))
    q, k = (torch.complex(*part.chunk(2, -1)) * turn for part in (q, k))
    weights = torch.exp((q @ k.conj().mT).real / 2).tril()
    weights = weights / weights.sum(-1, keepdim=True)
    assert_close(attention(x), attention.out((weights @ v).transpose(1, 2).flatten(2)), atol=1e-5, rtol=0)
    assert_close(attention.view(x)[1], weights[0].mean(0), atol=1e-5, rtol=0)


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_sinkformer_alternates_rows_and_columns(mixer, x, steps):
    attention = mixer("sinkformer", sinkhorn_steps=steps, positions="none")
    q, k, v = heads(attention, x)
    weights = torch.exp(q @ k.mT / 2)
    for axis in [-1, -2, -1][:steps]:
        weights = weights / weights.sum(axis, keepdim=True)
    assert_close(attention(x), attention.out((weights @ v).transpose(1, 2).flatten(2)))


def test_sinkformer_spans_softmax_to_doubly_stochastic(mixer, x):
    assert_close(mixer("sinkformer", sinkhorn_steps=1)(x), mixer("attention")(x))
    assert_close(mixer("sinkformer", sinkhorn_steps=101).view(x)[1].sum(0), torch.ones(6).double())


def spatial(unit, z):
    normed = F.layer_norm(z, z.shape[-1:], unit.norm.weight)
    return torch.einsum("ij,bjc->bic", unit.weight, normed) + unit.bias[:, None]


@pytest.mark.parametrize(
    ("gating", "gate"),
    [
        ("split", lambda z, f: z[..., :24] * f(z[..., 24:])),
        ("multiplicative", lambda z, f: z * f(z)),
        ("additive", lambda z, f: z + f(z)),
        ("linear", lambda z, f: f(z)),
    ],
)
def test_spatial_gating(mixer, x, gating, gate):
    gmlp = mixer("gmlp", gating=gating)
    assert_close(gmlp(x), gmlp.down(gate(F.gelu(gmlp.up(x)), lambda z: spatial(gmlp.gate, z))))


def test_gmlp_starts_as_a_feed_forward_network(tiny, x):
    gmlp = tiny(MASKED, block=("gmlp",)).double().stack.layers[0].mixer
    z = F.gelu(gmlp.up(x))
    assert_close(gmlp.gate(z), z[..., :24], rtol=3e-3, atol=0)


@pytest.mark.parametrize(("geometry", "values"), [(MASKED, 11), (CAUSAL, 6)])
def test_toeplitz_has_one_weight_per_diagonal(mixer, x, geometry, values):
    gmlp = mixer("gmlp", geometry, toeplitz=True)
    matrix = gmlp.view(x)[1]
    assert torch.equal(matrix[1:, 1:], matrix[:-1, :-1])
    assert len(matrix[matrix != 0].unique()) == gmlp.gate.weight.numel() == values


def test_amlp_adds_attention_to_the_gate(mixer, x):
    amlp = mixer("amlp")
    q, k, v = amlp.qkv(x).chunk(3, -1)
    z1, z2 = F.gelu(amlp.up(x)).chunk(2, -1)
    assert_close(amlp(x), amlp.down(z1 * (spatial(amlp.gate, z2) + amlp.out((q @ k.mT / 2).softmax(-1) @ v))))


def test_token_mixers_treat_every_channel_alike(mixer, x):
    mlp, linear = mixer("token-mlp", bias=True), mixer("token-linear", bias=True)
    assert_close(mlp(x), torch.stack([mlp.down(F.gelu(mlp.up(channel))) for channel in x.unbind(-1)], -1))
    assert_close(linear(x), torch.stack([linear.linear(channel) for channel in x.unbind(-1)], -1))


@pytest.mark.parametrize(("name", "activation"), [("glu", torch.sigmoid), ("geglu", F.gelu), ("swiglu", F.silu)])
def test_gated_feed_forward_has_the_size_of_the_plain_one(mixer, name, activation):
    glu, x = mixer(name, width=12), torch.randn(2, 6, 12, dtype=torch.float64)
    w, v = glu.up.weight.chunk(2)
    assert_close(glu(x), glu.down(activation(x @ w.T) * (x @ v.T)))
    assert sum(p.numel() for p in glu.parameters()) == 2 * 12 * 48


def causal_convolution(x, weight):
    lags = range(weight.shape[-1])
    return sum(F.pad(x, (0, 0, lag, 0))[:, :6] @ weight[..., -1 - lag].T for lag in lags)


def test_causal_convolutions(mixer, x):
    conv, gated = mixer("conv", CAUSAL), mixer("gated-conv", CAUSAL)
    assert_close(conv(x), causal_convolution(F.gelu(causal_convolution(x, conv.first.weight)), conv.second.weight))
    w, v = gated.conv.weight.chunk(2)
    assert_close(gated(x), causal_convolution(x, w) * causal_convolution(x, v).sigmoid())


def test_squeeze_excite(mixer, x):
    se = mixer("squeeze-excite", reduction=2)
    squeeze, _, expand, _ = se.excite
    u = se.branch(x)
    assert_close(se(x), u * expand(squeeze(u.sum(1) / 6).relu()).sigmoid()[:, None])
    assert sum(p.numel() for p in se.excite.parameters()) == 2 * 8 * 4 + 4 + 8


@pytest.mark.parametrize("name", [name for name in MIXERS if hasattr(MIXERS[name], "view")])
def test_a_view_is_a_titled_matrix_over_tokens(mixer, x, name):
    title, matrix = mixer(name).view(x)
    assert title and matrix.shape == (6, 6)
