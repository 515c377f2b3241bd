"""The reference against the papers' equations, and known answers that both it and the CPU kernels must give."""

import pytest
import torch

from harness.kernels import cpu, reference

both = pytest.mark.parametrize("module", [reference, cpu], ids=["reference", "numba"])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def rms_norm(v):
    return v / (v.square().mean() + 1e-6).sqrt()


def test_mhc_is_the_papers_equations():
    xs, ys, phi, gates, bias = (torch.randn(s).double() for s in [(5, 3, 7), (5, 7), (21, 15), 3, 15])
    us, carry = reference.mhc_read(xs, phi, gates, bias, 4)
    for x, y, u, out in zip(xs, ys, us, carry.write(ys), strict=True):
        v = rms_norm(x.flatten())
        pre = torch.sigmoid(gates[0] * v @ phi[:, :3] + bias[:3])
        post = 2 * torch.sigmoid(gates[1] * v @ phi[:, 3:6] + bias[3:6])
        res = torch.exp(gates[2] * v @ phi[:, 6:] + bias[6:]).view(3, 3)
        for _ in range(4):
            res = res / res.sum(0)
            res = res / res.sum(1)[:, None]
        torch.testing.assert_close((u, out), (pre @ x, res @ x + post.outer(y)))


def test_hc_is_the_papers_equations():
    xs, ys, weight, scales, static = (torch.randn(s).double() for s in [(5, 3, 7), (5, 7), (7, 5), 2, (3, 5)])
    us, carry = reference.hc_read(xs, weight, scales, static)
    for x, y, u, out in zip(xs, ys, us, carry.write(ys), strict=True):
        normed = torch.stack([rms_norm(stream) for stream in x])
        a_m = scales[0] * torch.tanh(normed @ weight[:, 0]) + static[:, 0]
        b = scales[1] * torch.tanh(normed @ weight[:, 1]) + static[:, 1]
        a_r = scales[0] * torch.tanh(normed @ weight[:, 2:]) + static[:, 2:]
        torch.testing.assert_close((u, out), (a_m @ x, a_r.T @ x + b.outer(y)))


def carry_for(module, logits, x):
    """mHC's carry when every token has these logits of H_res."""
    bias = torch.cat([torch.zeros(8), logits.flatten()])
    return module.mhc_read(x, torch.zeros(x[0].numel(), 24), torch.ones(3), bias, 20)[1]


def sinkhorn_of(module, logits):
    """Of [M, 4, 4] logits. Token t is one-hot and of unit RMS, so that it picks row t of phi."""
    tokens = len(logits)
    phi = torch.cat([torch.zeros(tokens, 8), logits.flatten(1)], 1) / tokens**0.5
    x = (1024 * torch.eye(tokens)).view(tokens, 4, -1)
    return module.mhc_read(x, phi, torch.ones(3), torch.zeros(24), 20)[1].res


@both
@pytest.mark.parametrize("scale", [1, 100, 1000])
def test_large_logits_agree_with_the_log_domain(module, scale):
    logits = scale * torch.randn(256, 4, 4)
    exact = logits.double()
    for _ in range(20):
        exact = exact.log_softmax(1).log_softmax(2)
    torch.testing.assert_close(sinkhorn_of(module, logits).double(), exact.exp(), rtol=0, atol=1e-5 + 2e-7 * scale)


@both
@pytest.mark.parametrize("line", ["row", "column"])
def test_a_very_negative_line_is_scaled_back(module, line):
    logits = torch.zeros(4, 4)
    (logits if line == "row" else logits.T)[1] = -200
    torch.testing.assert_close(carry_for(module, logits, torch.ones(1, 4, 2)).res[0], torch.full((4, 4), 0.25))


@both
def test_twenty_rounds_need_not_converge(module):
    res = carry_for(module, torch.full((4, 4), -30.0).tril(-1), torch.ones(1, 4, 2)).res[0]
    assert res.sum(0).tolist() == pytest.approx([0.937, 0.978, 1.020, 1.065], abs=5e-4)
    assert res.sum(1).tolist() == pytest.approx([1, 1, 1, 1], abs=1e-6)


@both
@pytest.mark.parametrize("wiring", ["mhc", "hc"])
def test_the_matrix_is_applied_as_reported(module, wiring):
    rolled, x = torch.eye(4).roll(1, 1), torch.arange(4.0).view(1, 4, 1)
    if wiring == "mhc":
        carry = carry_for(module, 100 * rolled, x)
    else:
        carry = module.hc_read(x, None, None, torch.cat([torch.ones(4, 2), rolled.T], 1))[1]
    torch.testing.assert_close(carry.res[0], rolled)
    assert carry.write(torch.zeros(1, 1)).flatten().tolist() == pytest.approx([1, 2, 3, 0])


@both
def test_sixty_layers_under_autocast_keep_the_signal(module):
    x = torch.ones(1, 4, 2)
    with torch.autocast("cpu", torch.bfloat16):
        for _ in range(60):
            carry = carry_for(module, 6 * torch.eye(4) - 3, x)
            x = carry.write(torch.zeros(1, 2, dtype=torch.bfloat16))
    assert carry.res.dtype == torch.float32
    torch.testing.assert_close(x, torch.ones(1, 4, 2), rtol=0, atol=1e-4)


@both
def test_sixty_layers_of_large_logits_have_a_backward_gain(module):
    product = torch.eye(4, dtype=torch.float64)
    for _ in range(60):
        product = sinkhorn_of(module, 100 * torch.randn(256, 4, 4)).double() @ product
    assert product.sum(2).abs().amax(1).mean().item() == pytest.approx(1, abs=1e-4)
    assert product.sum(1).abs().amax(1).mean().item() == pytest.approx(2.3, abs=0.25)
