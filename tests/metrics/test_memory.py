import pytest
import torch
from torch import nn

from harness.metrics.memory import measure_memory, peak_bytes

MIB = 2**20
CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_the_peak_is_exact_on_every_repeat(device, capfd):
    def action():
        held = [torch.empty(size * MIB, dtype=torch.uint8, device=device) for size in (16, 32)]
        del held[0]
        held.append(torch.empty(8 * MIB, dtype=torch.uint8, device=device))

    assert [peak_bytes(action, device) for _ in range(3)] == [50_331_648] * 3
    assert capfd.readouterr().err == ""


def test_scratch_space_inside_an_operator_counts():
    x = torch.ones(1024, 1024)
    assert peak_bytes(lambda: x.logsumexp(1), "cpu") == pytest.approx(4.2e6, rel=0.01)


def measured(device, rows):
    model = nn.Sequential(*(layer for _ in range(4) for layer in (nn.Linear(64, 64, bias=False), nn.Tanh()))).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    x = torch.ones(rows, 64, device=device)

    def step():
        optimizer.zero_grad(set_to_none=True)
        model.latest = model(x).sum()  # replaces a tensor that is older than the measurement
        model.latest.backward()
        optimizer.step()

    return measure_memory(model, [optimizer], step, torch.no_grad()(lambda: model(x)), device)


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_parts_of_a_steady_step(device, capfd):
    weights, layer = 4 * 64 * 64 * 4, 4096 * 64 * 4
    found = measured(device, 4096)
    assert found["weight_bytes"] == found["gradient_bytes"] == weights
    assert found["optimizer_bytes"] == 2 * weights + 4 * 4  # two moments, and a step count for each matrix
    assert found["inference_peak_bytes"] == weights + 2 * layer
    # The four outputs of tanh, and one more tensor of their size; no gradient of a weight exists yet.
    assert found["peak_bytes"] == pytest.approx(3 * weights + 5 * layer, abs=weights / 2)
    assert found["peak_bytes"] == sum(found[f"{p}_bytes"] for p in ("weight", "gradient", "optimizer", "activation"))
    measured(device, 8192)
    assert measured(device, 4096) == found
    assert capfd.readouterr().err == ""
