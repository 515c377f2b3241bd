import pytest
import torch
from torch import nn

import harness
from harness.kernels.reference import sinkhorn
from harness.metrics.gain import measure_gain, summarise
from harness.models.build import build
from harness.models.geometry import Geometry
from harness.models.wiring.base import SkipPath

GEOMETRY = Geometry("tokens", vocab=11, context=6, causal=True)


def peaks(*maps):
    return summarise(SkipPath.chain(torch.tensor(maps)[:, None]))[0]


def test_gain_is_the_absolute_value_of_the_sum():
    expected = {"gain_forward": 1, "gain_backward": 1, "spectral_norm": 3, "min_singular_value": 1}
    assert peaks([[2.0, -1], [-1, 2]]) == pytest.approx(expected)


def test_later_layers_multiply_on_the_left():
    # second @ first = [[1, 2], [3, 7]], whose rows sum to 3 and 10, and whose columns to 4 and 9.
    found = peaks([[1.0, 2], [0, 1]], [[1.0, 0], [3, 1]])
    assert (found["gain_forward"], found["gain_backward"]) == (10, 9)


def test_the_peak_may_be_that_of_a_partial_product():
    found = peaks([[0.1]], [[50.0]], [[0.5]])
    assert (found["gain_forward"], found["gain_backward"]) == pytest.approx((5, 25))


def test_the_maximum_is_taken_per_token_and_then_averaged():
    logits = 100 * torch.randn(60 * 512, 4, 4, generator=torch.Generator().manual_seed(0))
    maps = sinkhorn(logits, 20).view(60, 512, 4, 4)
    found = summarise(SkipPath.chain(maps))[0]
    assert found["gain_backward"] == pytest.approx(2.3, abs=0.15)
    assert found["gain_forward"] == pytest.approx(1, abs=1e-4)
    assert summarise(SkipPath.chain(maps.mean(1, keepdim=True)))[0]["gain_backward"] < 1.2


def test_a_map_that_is_not_finite_gives_no_finite_gain():
    assert not any(torch.tensor(list(peaks([[torch.nan]]).values())).isfinite())


@pytest.mark.parametrize("wiring", ["residual", "denseformer", "hc"])
def test_gain_is_one_at_initialisation(wiring):
    model = build({"width": 8, "depth": 3, "heads": 2, "wiring": wiring, "kernel": "reference"}, GEOMETRY)
    assert set(measure_gain(model, GEOMETRY.example(2).inputs)[0].values()) == {1.0}


def test_no_skip_path_means_no_value():
    assert measure_gain(nn.Embedding(11, 11), GEOMETRY.example(2).inputs) == ({}, {})


def test_sinkhorn_error_of_layers_in_a_users_model():
    layer = harness.MHC(nn.Identity(), 8, kernel="reference")
    with torch.no_grad():
        layer.gates.zero_()
        layer.bias[8:] = torch.full((4, 4), -30.0).tril(-1).flatten()
    found, _ = measure_gain(nn.Sequential(layer), (torch.randn(3, 4, 8),))
    assert found["sinkhorn_error"] == pytest.approx(0.065, abs=1e-3)
    assert found["gain_backward"] == pytest.approx(1.065, abs=1e-3)
