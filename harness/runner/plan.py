"""What a run would do, and about how long it would take."""

import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import torch

from harness.metrics.flops import forward_flops
from harness.metrics.throughput import LEAST_S, interleaved_ms, matmul_peak_flops_per_s
from harness.runner.cell import Cell, Subject
from harness.runner.designs import expand
from harness.runner.execute import distinct
from harness.runner.identity import CellMaker
from harness.runner.machine import this_machine
from harness.runner.measure.costing import Workload
from harness.runner.measure.counting import on_meta_or_cpu
from harness.runner.measure.setting import Setting
from harness.runner.stages import Study
from harness.store.folder import Folder, digest
from harness.store.format import Record
from harness.suite.load import Source

TRYING_S = 20  # spent on timing real steps; later models, and slow ones, are estimated from their FLOPs
SLOW_STEP_S = 0.5
START_S = 2.0  # of a worker, with its checks and probes


@dataclass(frozen=True)
class Planned:
    id: str
    title: str
    state: str  # a cell's, or `waiting` while its rate or steps are still to be chosen
    seconds: float  # estimated, on its own threads


@dataclass(frozen=True)
class Plan:
    cells: list[Planned]
    seconds: float  # for all that is not done, with the machine's cores or GPUs in use

    def summary(self) -> str:
        states = ", ".join(f"{count} {state}" for state, count in Counter(cell.state for cell in self.cells).items())
        return f"{len(self.cells)} cells: {states}. Estimated time: {self.seconds / 60:.1f} min."


def plan(source: Source, results: Path, device: str) -> Plan:
    machine, folder = this_machine(device), Folder(results / source.name)
    maker = CellMaker(source, machine, str(torch.__version__))
    study = Study(maker, *expand(source, machine.device))

    def stored(stage: str, cells: list[Cell]) -> dict[str, Record]:
        return {cell.id: r for cell in cells if (r := folder.record(cell.id)) and cell.state(r) == "done"}

    study.prepare(stored)
    known = distinct([cell for entry in study.entries for _, cell in entry.cells])
    later = [maker.train(e.design, seed) for e in study.entries if e.undecided for seed in source.suite.seeds]
    estimator = _Estimator(torch.device(machine.device))
    planned, total = [], 0.0
    for cell, waiting in [(cell, False) for cell in known] + [(cell, True) for cell in later]:
        record = None if waiting else folder.record(cell.id)
        state = "waiting" if waiting else cell.state(record)
        seconds = record.provenance.seconds if record and state != "retry" else estimator.seconds(cell)
        planned.append(Planned("" if waiting else cell.id, cell.title, state, seconds))
        slots = torch.cuda.device_count() if cell.device == "cuda" else machine.cores // cell.threads
        total += 0 if state == "done" else seconds / (1 if cell.kind == "cost" else max(1, slots // cell.ranks))
    return Plan(planned, total)


class _Estimator:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.until = time.monotonic() + TRYING_S
        self.known: dict[str, float] = {}

    def seconds(self, cell: Cell) -> float:
        if cell.kind == "count":
            return START_S
        recipe = cell.subject.train
        if cell.kind == "cost":
            step_s = sum(self._step_s(cell, subject) for subject in (cell.subject, cell.baseline) if subject)
            return cell.processes * (START_S + max(4 * LEAST_S, (cell.repeats + 2) * step_s * 4 / 3))
        held_out = (recipe.evals + 1) * recipe.eval_examples + (0 if cell.trial else recipe.test_examples)
        # A forward pass is about a third of a step.
        return START_S + self._step_s(cell, cell.subject) * (recipe.steps + held_out / recipe.batch / 3) / cell.ranks

    def _step_s(self, cell: Cell, subject: Subject) -> float:
        key = digest([subject.model, str(subject.geometry), subject.train.batch, subject.train.precision, cell.threads])
        if key not in self.known:
            threads = torch.get_num_threads()
            torch.set_num_threads(cell.threads)
            try:
                self.known[key] = self._try(cell, subject)
            finally:
                torch.set_num_threads(threads)
        return self.known[key]

    def _try(self, cell: Cell, subject: Subject) -> float:
        recipe = subject.train.model_copy(update={"compile": False, "cuda_graph": False, "ranks": 1})
        flops = 3 * on_meta_or_cpu(forward_flops, subject.model, subject.geometry, recipe.batch, cell.code_folder)
        rate = f"{cell.threads} {recipe.precision}"
        if rate not in self.known:
            self.known[rate] = matmul_peak_flops_per_s(self.device, recipe.precision)
        from_flops = 1.5 * flops / self.known[rate]
        if from_flops > SLOW_STEP_S or time.monotonic() > self.until:
            return from_flops
        work = Workload(
            cell, Subject(subject.model, subject.geometry, recipe), Setting(self.device, Folder(Path()), 0, float)
        )
        work.step()
        return interleaved_ms({"step": work.step}, self.device, 2)["step"] / 1e3
