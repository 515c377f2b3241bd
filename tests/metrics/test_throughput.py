import pytest
import torch

from harness.metrics import throughput


def test_the_clock_covers_queued_work_and_drift_cancels(monkeypatch):
    """A pretend GPU: launching takes no time, and the work grows slower as it goes."""
    state = {"clock": 0.0, "queued": 100.0, "slowdown": 1.0}

    def launch(seconds):
        state["slowdown"] += 0.01
        state["queued"] += seconds * state["slowdown"]

    def synchronise(device):
        state.update(clock=state["clock"] + state["queued"], queued=0.0)

    monkeypatch.setattr(throughput.time, "perf_counter", lambda: state["clock"])
    monkeypatch.setattr(torch.cuda, "synchronize", synchronise)
    times = throughput.interleaved_ms({"a": lambda: launch(1), "b": lambda: launch(2)}, torch.device("cuda"), 4)
    assert times == pytest.approx({"a": 1045, "b": 2090})
