"""Run cells in worker processes on this machine."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import wait

import torch

from harness.errors import InputError
from harness.runner.cell import Cell
from harness.runner.processes import Attempt
from harness.runner.recorder import Recorder
from harness.store.format import Machine, Measured

Watch = Callable[[dict[str, tuple[Cell, float]]], None]  # told which cells are running, and how far each is


@dataclass(frozen=True)
class LocalExecutor:
    """Counts and training run side by side; then each cost process has the machine to itself."""

    machine: Machine
    jobs: int | None = None  # by default, as many as fill the cores, or one for each GPU
    torch_version: str = str(torch.__version__)

    def run(self, cells: list[Cell], recorder: Recorder, watch: Watch) -> None:
        gpus = range(torch.cuda.device_count() if self.machine.device == "cuda" else 0)
        if gpus and (ranks := max((cell.ranks for cell in cells), default=1)) > len(gpus):
            raise InputError(f"train.ranks is {ranks}, but this machine has {len(gpus)} GPUs")
        # Short counts go after training, where they fill the cores that its last cells leave idle.
        order = sorted(cells, key=lambda cell: ("train", "count", "cost").index(cell.kind))
        waiting = deque((cell, repeat) for cell in order for repeat in range(cell.processes))
        running: list[Attempt] = []
        parts: dict[str, list[tuple[Measured, float]]] = defaultdict(list)
        try:
            while waiting or running:
                while waiting and self._has_room(waiting[0][0], running, len(gpus)):
                    cell, repeat = waiting.popleft()
                    load = Counter(gpu for attempt in running for gpu in attempt.gpus)
                    idlest = sorted(gpus, key=load.__getitem__)[: cell.ranks] if cell.device == "cuda" else []
                    running.append(Attempt(cell, repeat, idlest, recorder.folder))
                watch({a.cell.id: (a.cell, (len(parts[a.cell.id]) + a.done) / a.cell.processes) for a in running})
                wait([pipe for attempt in running for pipe in attempt.workers], timeout=0.5)
                for attempt in list(running):
                    if (result := attempt.poll()) is None:
                        continue
                    attempt.stop()
                    running.remove(attempt)
                    cell = attempt.cell
                    parts[cell.id].append((result, time.monotonic() - attempt.started))
                    if result.error or len(parts[cell.id]) == cell.processes:
                        while waiting and waiting[0][0] is cell:
                            waiting.popleft()
                        results, seconds = zip(*parts.pop(cell.id), strict=True)
                        recorder.save(cell, _merged(results), sum(seconds))
        finally:
            for attempt in running:
                attempt.stop()

    def _has_room(self, cell: Cell, running: list[Attempt], gpus: int) -> bool:
        cells = [cell, *(attempt.cell for attempt in running)]
        if not running or any(other.kind == "cost" for other in cells):
            return not running
        if self.jobs:
            return len(cells) <= self.jobs
        on_gpus = sum(other.ranks for other in cells if other.device == "cuda")
        return on_gpus <= gpus and sum(other.threads * other.ranks for other in cells) <= self.machine.cores


def _merged(results: tuple[Measured, ...]) -> Measured:
    """One sample from each process, and the rest from the first. A failure in any is the cell's."""
    if results[-1].error:
        return results[-1]
    samples = {name: [result.samples[name][0] for result in results] for name in results[0].samples}
    return results[0].model_copy(update={"samples": samples})
