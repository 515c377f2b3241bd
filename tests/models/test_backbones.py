import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from harness.models.geometry import Geometry
from harness.models.layers import StochasticDepth

PAIRS = Geometry("pairs", 11, context=6)
IMAGES = Geometry("images", 5, channels=2, size=6)


def load(peer, sublayers, norms):
    """Give one of torch's own Transformer layers the weights of one block."""
    attention, *cross, mlp = (sublayer.mixer for sublayer in sublayers)
    peer.self_attn.in_proj_weight, peer.self_attn.in_proj_bias = attention.qkv.weight, attention.qkv.bias
    peer.self_attn.out_proj, peer.linear1, peer.linear2 = attention.out, mlp.up, mlp.down
    for mixer in cross:
        peer.multihead_attn.in_proj_weight.data = torch.cat([mixer.q.weight, mixer.kv.weight])
        peer.multihead_attn.in_proj_bias.data = torch.cat([mixer.q.bias, mixer.kv.bias])
        peer.multihead_attn.out_proj = mixer.out
    for number, norm in enumerate(norms, 1):
        setattr(peer, f"norm{number}", norm)
    return peer


def test_the_2017_model_agrees_with_torchs_layers(tiny):
    model = tiny(PAIRS, shake=True, wiring="post-norm", depth=1, bias=True, activation="relu")
    shape = {"d_model": 8, "nhead": 2, "dropout": 0.0, "batch_first": True, "dim_feedforward": 32}
    encoder = load(nn.TransformerEncoderLayer(**shape).double(), model.encoder.layers, model.encoder.norms)
    decoder = load(nn.TransformerDecoderLayer(**shape).double(), model.decoder.layers, model.decoder.norms)
    waves = [[(math.cos if i % 2 else math.sin)(t / 10000 ** (i // 2 * 2 / 8)) for i in range(8)] for t in range(6)]

    def embed(ids):
        return model.embedding.weight[ids] * math.sqrt(8) + torch.tensor(waves)

    source, target = PAIRS.example(3).inputs
    source[1, 2:] = 0
    memory = encoder(embed(source), src_key_padding_mask=source == 0)
    future = torch.ones(6, 6, dtype=torch.bool).triu(1)
    states = decoder(embed(target), memory, future, memory_key_padding_mask=source == 0)
    assert_close(model(source, target), states @ model.embedding.weight.T, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("block", "learned"), [(("attention", "mlp"), True), (("sinkformer",), True), (("gmlp",), False)]
)
def test_patches_get_positions_where_a_mixer_is_blind_to_order(tiny, block, learned):
    assert (tiny(IMAGES, block=block).positions.table is not None) == learned


@pytest.mark.parametrize("size", [5, 7, 12])
@pytest.mark.parametrize("wiring", ["residual", "post-activation", "densenet"])
def test_the_convolutional_backbone_takes_odd_grids(tiny, size, wiring):
    geometry = Geometry("images", 5, channels=1, size=size)
    options = {"block": ("conv2d",), "stages": (1, 1, 1), "stem": "quarter", "stem_width": 2, "shortcut": "pad"}
    model = tiny(geometry, backbone="convolutional", wiring=wiring, depth=1, **options)
    assert model(*geometry.example(2).inputs).shape == (2, 5)


def test_stochastic_depth_rises_over_all_stages(tiny):
    model = tiny(IMAGES, backbone="convolutional", block=("conv2d",), depth=1, stages=(1, 3), stochastic_depth=0.4)
    rates = [module.rate for module in model.modules() if isinstance(module, StochasticDepth)]
    assert rates == pytest.approx([0.1, 0.2, 0.3, 0.4])


def test_stochastic_depth_drops_whole_examples_and_keeps_the_mean():
    drop, ones = StochasticDepth(0.25), torch.ones(8000, 2, 2)
    kept = drop(ones)
    assert torch.equal(kept.amin((1, 2)), kept.amax((1, 2)))
    assert (kept == 0).float().mean() == pytest.approx(0.25, abs=0.02)
    assert kept.mean() == pytest.approx(1, abs=0.03)
    assert torch.equal(drop.eval()(ones), ones)
