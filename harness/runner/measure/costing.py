"""One process of a cost cell: memory, and time beside the baseline."""

from collections.abc import Callable

from torch import Tensor

from harness.kernels.choice import kernels_used
from harness.metrics.memory import measure_memory
from harness.metrics.throughput import interleaved_ms, matmul_peak_flops_per_s
from harness.runner.cell import Cell, Subject
from harness.runner.measure.setting import Setting, allocate
from harness.store.format import Measured
from harness.train.graph import EAGER_STEPS
from harness.train.step import Stepper

LR = 1e-5  # too small for repeated steps on one batch to reach unusual numbers


class Workload:
    """A model with one batch of noise."""

    def __init__(self, cell: Cell, subject: Subject, setting: Setting) -> None:
        model = allocate(cell, subject, setting.device)
        self.stepper = Stepper(model, subject.train, subject.geometry.vocab, setting.device)
        self.batch = subject.geometry.example(subject.train.batch).to(setting.device)

    def step(self) -> Tensor:
        return self.stepper.step(self.batch, LR)

    def infer(self) -> Tensor:
        return self.stepper.infer(self.batch)


def measure(cell: Cell, setting: Setting) -> Measured:
    measured = Measured()
    if "memory" in cell.metrics and setting.repeat == 0:
        measured = _memory(cell, setting)
    if "throughput" in cell.metrics:
        own = Workload(cell, cell.subject, setting)
        others = {"baseline_": Workload(cell, cell.baseline, setting)} if cell.baseline else {}
        measured.samples = _times({"": own} | others, cell, setting)
        measured.kernels = kernels_used(own.stepper.model)
        measured.values["tokens"] = own.batch.targets.numel()
        if setting.device.type == "cuda" and setting.repeat == 0:
            peak = matmul_peak_flops_per_s(setting.device, cell.subject.train.precision)
            measured.values["matmul_peak_flops_per_s"] = peak
    return measured


def _memory(cell: Cell, setting: Setting) -> Measured:
    # A replayed graph allocates nothing, so its needs are read from the same step without the graph.
    recipe = cell.subject.train.model_copy(update={"cuda_graph": False})
    work = Workload(cell, Subject(cell.subject.model, cell.subject.geometry, recipe), setting)
    model = work.stepper.model

    def infer() -> None:
        model.eval()
        work.infer()
        model.train()

    sizes = measure_memory(model, work.stepper.optimizers, work.step, infer, setting.device)
    return Measured(values=dict(sizes), kernels=kernels_used(model))


def _times(workloads: dict[str, Workload], cell: Cell, setting: Setting) -> dict[str, list[float]]:
    def timed(actions: dict[str, Callable[[], object]], warm_ups: int, done: float) -> dict[str, float]:
        for action in list(actions.values()) * warm_ups:
            action()
            setting.progress(done)
        return interleaved_ms(actions, setting.device, cell.repeats, lambda: setting.progress(done))

    # The first step makes the optimiser's state; a GPU also has to settle its clocks and capture its graph.
    warm_ups = EAGER_STEPS + 2 if setting.device.type == "cuda" else 1
    times = timed({f"{who}step_ms": work.step for who, work in workloads.items()}, warm_ups, 0.4)
    for work in workloads.values():
        work.stepper.model.eval()
    times |= timed({f"{who}inference_ms": work.infer for who, work in workloads.items()}, warm_ups, 0.8)
    return {name: [value] for name, value in times.items()}
