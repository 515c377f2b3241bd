"""Run cells as a Slurm job array, through submitit.

Each job stores its own record, so the launcher may go away: the next `run` finds the jobs again and waits for them.
"""

import json
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import util
from pathlib import Path
from typing import Any

import torch

from harness.errors import InputError
from harness.models.external import load_module
from harness.runner.cell import Cell, Subject
from harness.runner.code import PACKAGE, code_of
from harness.runner.designs import Design
from harness.runner.local import LocalExecutor, Watch
from harness.runner.machine import this_machine
from harness.runner.processes import start_server
from harness.runner.recorder import Recorder
from harness.store.folder import Folder, atomic, digest
from harness.store.format import Machine, Measured
from harness.suite.load import Source

POLL_S = 2
FILE_DELAY_S = 15
LARGEST_ARRAY = 1000  # Slurm's default MaxArraySize is 1001


@dataclass(frozen=True)
class CellJob:
    """What a node runs."""

    cell: Cell
    recorder: Recorder

    def __call__(self) -> None:
        # Slurm signals every process of a job that it preempts. A worker that died of it would pass for a failed cell.
        start_server({signal.SIGTERM, signal.SIGUSR2})
        found = this_machine(self.recorder.machine.device)
        if self.cell.kind == "cost" and found.name != self.recorder.machine.name:
            error = f"the node has {found.name}, not {self.recorder.machine.name}; set a partition or a constraint"
            self.recorder.save(self.cell, Measured(status="failed", error=error), 0)
        else:
            node = self.recorder.machine if found.name == self.recorder.machine.name else found
            LocalExecutor(found, jobs=1).run([self.cell], replace(self.recorder, machine=node), lambda _: None)

    def checkpoint(self) -> Any:
        """Called on preemption or at the time limit; the requeued job resumes from the cell's checkpoint."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def describe_node(device: str) -> tuple[Machine, str]:
    return this_machine(device), str(torch.__version__)


class SlurmExecutor:
    def __init__(self, source: Source, designs: list[Design], device: str, folder: Folder, jobs: int | None) -> None:
        if util.find_spec("submitit") is None or not shutil.which("sbatch"):
            raise InputError("--slurm needs the `slurm` extra (pip install submitit), and sbatch on the PATH")
        self.options, self.device, self.jobs = source.suite.slurm, device, jobs
        self.sources = _read_sources(source, designs, device)
        self.home = folder.work / "slurm"
        self.machine, self.torch_version = self._node()

    def run(self, cells: list[Cell], recorder: Recorder, watch: Watch) -> None:
        ledger = self._load("jobs.json") or {}
        queue = _queue()
        before = {cell.id: recorder.folder.record(cell.id) for cell in cells}
        groups: dict[tuple[int, int, bool], list[Cell]] = {}
        for cell in cells:
            job, stamp = ledger.get(cell.id, (None, None))
            if job in queue and stamp != digest(cell.code):
                raise InputError(f"job {job} is running {cell.title} with older code; wait for it, or scancel it")
            if job not in queue and cell.state(before[cell.id]) != "done":
                groups.setdefault((cell.threads, cell.ranks, cell.kind == "cost"), []).append(cell)
        code = self._code() if groups else self.home
        for (threads, ranks, alone), group in groups.items():
            executor = self._executor(threads * ranks, ranks, alone, code)
            for first in range(0, len(group), LARGEST_ARRAY):
                array = group[first : first + LARGEST_ARRAY]
                jobs = _submit(executor, [CellJob(_moved(cell, code), recorder) for cell in array])
                ledger |= {cell.id: (job.job_id, digest(cell.code)) for cell, job in zip(array, jobs, strict=True)}
                self._save("jobs.json", ledger)

        def stored(cell: Cell) -> bool:
            record = recorder.folder.record(cell.id)
            return record != before[cell.id] or cell.state(record) == "done"

        waiting = list(cells)
        while waiting:
            watch({cell.id: (cell, 0.0) for cell in waiting})
            time.sleep(POLL_S)
            queue = _queue()  # not sacct, which needs an accounting database and without one never sees a job end
            for cell in [cell for cell in waiting if ledger.get(cell.id, (None,))[0] not in queue]:
                waiting.remove(cell)
                if not _appears(partial(stored, cell), recorder.folder.path / "cells"):
                    error = f"Slurm job {ledger[cell.id][0]} was cancelled or died; its log is in .work/slurm"
                    recorder.save(cell, Measured(status="failed", error=error), 0)

    def _node(self) -> tuple[Machine, str]:
        """Ask a node what it is, once: the machine that launches jobs is seldom the kind that runs them."""
        name = f"node-{digest([self.options.model_dump(), self.device, str(torch.__version__)])}.json"
        if not (known := self._load(name)):
            (job,) = _submit(
                self._executor(self.options.cpus, 1, False, PACKAGE.parent), [partial(describe_node, self.device)]
            )
            while job.job_id in _queue():
                time.sleep(POLL_S)
            if not _appears(job.paths.result_pickle.exists, job.paths.folder):
                raise InputError(f"a trial job ended without a result; see {job.paths.stderr}")
            try:
                machine, version = job.result()
            except Exception as error:
                raise InputError(f"a trial job failed on the cluster: {error}") from error
            self._save(name, known := [machine.model_dump(), version])
        return Machine(**known[0]), known[1]

    def _executor(self, cpus: int, gpus: int, alone: bool, code: Path) -> Any:
        import submitit

        options = self.options
        executor = submitit.SlurmExecutor(self.home / "logs", max_num_timeout=options.requeues)
        # Without a safe path Python would prefer a `harness` in the folder where the run was launched.
        enter = [f"export PYTHONPATH={shlex.quote(str(code))}${{PYTHONPATH:+:$PYTHONPATH}}", "export PYTHONSAFEPATH=1"]
        executor.update_parameters(
            job_name="archbench",
            time=options.minutes,
            cpus_per_task=cpus,
            array_parallelism=self.jobs or 256,
            setup=[*options.setup, *enter],
            additional_parameters=options.sbatch,
            **({"partition": options.partition} if options.partition else {}),
            **({"gpus_per_node": gpus} if self.device == "cuda" else {}),
            **({"exclusive": True} if alone else {}),
        )
        return executor

    def _code(self) -> Path:
        """The files as they were at launch, on disk, where later edits cannot reach a queued job."""
        copy = self.home / f"code-{digest({name: text.hex() for name, text in self.sources.items()})}"
        for name, text in self.sources.items():
            if not (copy / name).exists():
                with atomic(copy / name) as file:
                    file.write(text)
        return copy

    def _load(self, name: str) -> Any:
        return json.loads((self.home / name).read_bytes()) if (self.home / name).exists() else None

    def _save(self, name: str, value: Any) -> None:
        with atomic(self.home / name) as file:
            file.write(json.dumps(value).encode())


def _read_sources(source: Source, designs: list[Design], device: str) -> dict[str, bytes]:
    """archbench, and the user's files under the suite's folder, by their paths in a copy."""
    plugins = [load_module(plugin, source.folder).__name__ for plugin in source.suite.plugins]
    used = {*code_of(plugins, source.folder), *(name for design in designs for name in design.model.code(device))}
    files = {f"harness/{path.relative_to(PACKAGE).as_posix()}": path for path in PACKAGE.rglob("*.py")}
    files |= {f"user/{name}": source.folder / name for name in used - set(files) if _travels(name, source.folder)}
    return {name: path.read_bytes() for name, path in files.items()}


def _appears(found: Callable[[], bool], folder: Path) -> bool:
    """Whether a finished job's file turns up. A network file system may take some seconds to show it."""
    deadline = time.monotonic() + FILE_DELAY_S
    while not found() and time.monotonic() < deadline:
        time.sleep(POLL_S)
        list(folder.glob("*"))  # listing a folder refreshes what is cached of it
    return found()


def _travels(name: str, folder: Path) -> bool:
    return not Path(name).is_absolute() and ".." not in Path(name).parts and (folder / name).is_file()


def _moved(cell: Cell, code: Path) -> Cell:
    """The cell, reading the copy of its files. Files from outside the suite's folder are read where they are."""

    def place(name: str) -> str:
        return (
            str(cell.code_folder / Path(name).expanduser())
            if name.endswith(".py") and not _travels(name, cell.code_folder)
            else name
        )

    def subject(old: Subject) -> Subject:
        file, _, function = old.model.get("factory", "").rpartition(":")
        return replace(old, model=old.model | {"factory": f"{place(file)}:{function}"}) if file else old

    baseline = cell.baseline and subject(cell.baseline)
    plugins = tuple(map(place, cell.plugins))
    return replace(cell, code_folder=code / "user", plugins=plugins, subject=subject(cell.subject), baseline=baseline)


def _submit(executor: Any, jobs: list[Any]) -> list[Any]:
    from submitit.core.utils import FailedJobError

    try:
        return list(executor.submit_array(jobs))
    except FailedJobError as error:
        raise InputError(f"sbatch refused the jobs: {error}") from error


def _queue() -> set[str]:
    """The ids of this user's jobs that are waiting or running."""
    command = ["squeue", "--me", "--array", "--noheader", "--format=%i"]
    listed = subprocess.run(command, capture_output=True, text=True, check=False)
    if listed.returncode:
        raise OSError(f"squeue failed ({listed.stderr.strip()}); the jobs go on, and the next run finds them again")
    return set(listed.stdout.split())
