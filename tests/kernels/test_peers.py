"""Our layers against other people's, under the same weights; and those peers as wirings."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from harness.errors import InputError
from harness.models.build import build
from harness.models.geometry import Geometry
from harness.models.wiring.hc import HC
from harness.models.wiring.mhc import MHC
from harness.registry import WIRINGS

WIDTH = 32
GEOMETRY = Geometry("tokens", vocab=11, context=8, causal=True)


def perturbed(layer):
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    return layer


def assert_agree(ours, theirs):
    assert (ours - theirs).abs().max() <= 1e-4 * theirs.abs().max()


@pytest.mark.parametrize("kernel", ["reference", "fused"])
@pytest.mark.parametrize(("n", "rounds"), [(4, 20), (3, 2)])  # after two rounds, their order still shows
def test_mhc_agrees_with_deepseek_v4_in_transformers(kernel, n, rounds):
    deepseek = pytest.importorskip("transformers.models.deepseek_v4.modeling_deepseek_v4")
    torch.manual_seed(0)
    ours = perturbed(MHC(nn.Linear(WIDTH, WIDTH), WIDTH, n, rounds=rounds, kernel=kernel))
    # Their hc_eps is added inside Sinkhorn and to H_pre; the paper has no such term.
    config = SimpleNamespace(hc_mult=n, hc_sinkhorn_iters=rounds, hc_eps=0.0, rms_norm_eps=1e-6, hidden_size=WIDTH)
    theirs = deepseek.DeepseekV4HyperConnection(config)
    order = torch.cat([torch.arange(2 * n), 2 * n + torch.arange(n * n).view(n, n).T.flatten()])  # they store H_res^T
    theirs.load_state_dict({"fn": ours.phi.T[order], "base": ours.bias[order], "scale": ours.gates})

    x = torch.randn(2, 5, n, WIDTH, requires_grad=True)
    post, comb, branch_input = theirs(x)
    expected = post[..., None] * ours.branch(branch_input)[..., None, :] + comb.mT @ x
    found, d_out = ours(x), torch.randn_like(x)
    assert_agree(found, expected)
    d_x, d_phi, d_bias, d_gates = torch.autograd.grad(found, [x, ours.phi, ours.bias, ours.gates], d_out)
    their_gradients = torch.autograd.grad(expected, [x, theirs.fn, theirs.base, theirs.scale], d_out)
    for pair in zip([d_x, d_phi.T[order], d_bias[order], d_gates], their_gradients, strict=True):
        assert_agree(*pair)


@pytest.mark.parametrize("kernel", ["reference", "fused"])
@pytest.mark.parametrize("dynamic", [True, False])
def test_hc_agrees_with_the_hyper_connections_package(kernel, dynamic):
    package = pytest.importorskip("hyper_connections")
    torch.manual_seed(0)
    n = 4
    ours = perturbed(HC(nn.Linear(WIDTH, WIDTH), WIDTH, n, dynamic=dynamic, kernel=kernel))
    theirs = package.HyperConnections(n, dim=WIDTH, branch=ours.branch, layer_index=0)
    alpha = [0, *range(2, n + 2)]  # their alpha is [A_m | A_r], their beta is B
    weights = {"static_alpha": ours.static[:, alpha], "static_beta": ours.static[:, 1]}
    if dynamic:  # otherwise their projections stay at zero
        weights |= {"dynamic_alpha_fn": ours.weight[:, alpha], "dynamic_beta_fn": ours.weight[:, 1]}
        weights |= {"dynamic_alpha_scale": ours.scales[0], "dynamic_beta_scale": ours.scales[1]}

    x = torch.randn(2, 5, n, WIDTH, requires_grad=True)
    folded = torch.func.functional_call(theirs, weights, x.transpose(1, 2).flatten(0, 1))  # [B N, T, D]
    found, expected, d_out = ours(x), folded.unflatten(0, (2, n)).transpose(1, 2), torch.randn_like(x)
    assert_agree(found, expected)
    leaves = [x, *ours.parameters()]
    for pair in zip(*(torch.autograd.grad(out, leaves, d_out) for out in (found, expected)), strict=True):
        assert_agree(*pair)


@pytest.fixture
def peer_model():
    runpy.run_path(str(Path(__file__).parents[2] / "suites" / "peers.py"), run_name="peers")
    yield lambda wiring: build({"wiring": wiring, "streams": 3, "width": WIDTH, "depth": 2}, GEOMETRY)
    WIRINGS.forget_plugins()


def test_peer_hc_starts_as_our_hc_does(peer_model):
    pytest.importorskip("hyper_connections")
    (ids,), _ = GEOMETRY.example(2)
    assert_agree(peer_model("peer-hc")(ids), peer_model("hc")(ids))


@pytest.mark.parametrize("device", ["meta", "cpu", "cuda"])
@pytest.mark.parametrize("wiring", ["peer-hc", "peer-mhc", "liger-mhc"])
def test_peer_wirings_take_a_step(peer_model, wiring, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    pytest.importorskip("liger_kernel" if wiring == "liger-mhc" else "hyper_connections")
    with torch.device(device):
        model = peer_model(wiring)
    (ids,), _ = GEOMETRY.example(2).to(device)
    if (wiring, device) == ("liger-mhc", "cpu"):
        with pytest.raises(InputError, match="only on CUDA"):
            model(ids)
        return
    logits = model(ids)
    logits.sum().backward()
    assert logits.shape == (2, 8, 11)
    assert all(parameter.grad is not None for parameter in model.parameters())


@pytest.mark.parametrize(
    ("wiring", "module", "package"),
    [
        ("peer-mhc", "hyper_connections", "hyper-connections"),
        ("liger-mhc", "liger_kernel.transformers.mhc", "liger-kernel"),
    ],
)
def test_a_missing_peer_is_named(peer_model, monkeypatch, wiring, module, package):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=f"pip install {package}"):
        peer_model(wiring)
