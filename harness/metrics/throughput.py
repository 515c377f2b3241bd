"""Time actions against each other."""

import statistics
import time
from collections.abc import Callable

import torch

LEAST_S = 0.25  # of timed work per action, so that quick ones get more repeats


def interleaved_ms(
    actions: dict[str, Callable[[], object]],
    device: torch.device,
    repeats: int,
    tick: Callable[[], object] = lambda: None,
) -> dict[str, float]:
    """The median time of each warmed-up action. They take turns, and turns at going first, so drift hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in actions}
    order = list(actions)
    while any(len(taken) < repeats for taken in times.values()) or sum(map(sum, times.values())) < LEAST_S * len(order):
        for name in order:
            times[name].append(_seconds(actions[name], device))
            tick()
        order.reverse()
    return {name: 1e3 * statistics.median(taken) for name, taken in times.items()}


def matmul_peak_flops_per_s(device: torch.device, precision: str) -> float:
    """What a large square matrix product reaches on this device."""
    size = 8192 if device.type == "cuda" else 512
    matrix = torch.randn(size, size, device=device, dtype=torch.bfloat16 if precision == "bf16" else torch.float32)
    _seconds(lambda: matrix @ matrix, device)
    return 2 * size**3 / (interleaved_ms({"product": lambda: matrix @ matrix}, device, 5)["product"] / 1e3)


def _seconds(action: Callable[[], object], device: torch.device) -> float:
    # Without both waits a GPU's clock would cover the launch, or somebody else's work.
    synchronise = torch.cuda.synchronize if device.type == "cuda" else torch.cpu.synchronize
    synchronise(device)
    start = time.perf_counter()
    action()
    synchronise(device)
    return time.perf_counter() - start
