"""Run a suite: every cell that is not finished and current, and then the manifest."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from harness.errors import InputError
from harness.models.external import importing
from harness.runner.cell import Cell
from harness.runner.designs import expand
from harness.runner.identity import CellMaker
from harness.runner.local import LocalExecutor
from harness.runner.machine import this_machine
from harness.runner.progress import Bars, console
from harness.runner.recorder import Recorder
from harness.runner.slurm import SlurmExecutor
from harness.runner.stages import Study
from harness.store.folder import Folder
from harness.store.format import FINISHED, Record
from harness.store.provenance import commit_of
from harness.suite.load import Source


def execute(source: Source, results: Path, device: str, jobs: int | None, slurm: bool) -> list[Record]:
    """Returns the records of the cells that failed."""
    if importing.get():
        raise InputError(
            f'{importing.get()} runs a suite as it is imported; put that under `if __name__ == "__main__":`'
        )
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs must be at least 1, but it is {jobs}")
    folder = Folder(results.absolute() / source.name)
    if slurm and device == "auto":
        raise InputError(
            "--slurm needs --device cpu or --device cuda, since the nodes' devices cannot be seen from here"
        )
    device = device if slurm else this_machine(device).device
    designs, left_out = expand(source, device)
    for label, need in left_out.items():
        console.print(f"{label} is left out: it requires {need}")
    with _locked(folder):
        folder.manifests()  # a damaged one stops the run now rather than after its work
        executor = (
            SlurmExecutor(source, designs, device, folder, jobs) if slurm else LocalExecutor(this_machine(device), jobs)
        )
        recorder = Recorder(folder, executor.machine, source.suite.seeds[0], *commit_of(source.folder))
        records: dict[str, Record] = {}

        def obtain(stage: str, cells: list[Cell]) -> dict[str, Record]:
            unique = distinct(cells)
            records.update({cell.id: record for cell in unique if (record := _current(cell, folder))})
            if due := [cell for cell in unique if cell.state(records.get(cell.id)) != "done"]:
                with Bars(stage, due, folder) as bars:
                    executor.run(due, recorder, bars)
            records.update({cell.id: record for cell in due if (record := folder.record(cell.id))})
            return records

        study = Study(CellMaker(source, executor.machine, executor.torch_version), designs, left_out)
        final = study.prepare(obtain)
        folder.save_manifest(study.manifest())  # first, so that an interrupted run can already be reported
        obtain(source.name, final)
    return [record for record in records.values() if record.status not in FINISHED]


def _current(cell: Cell, folder: Folder) -> Record | None:
    """The cell's record, after restoring one that a failure displaced, if its code is back."""
    record, displaced = folder.record(cell.id), folder.set_aside().record(cell.id)
    if displaced and cell.state(displaced) == "done" and cell.state(record) != "done":
        folder.save_record(displaced)
        return displaced
    return record


def distinct(cells: list[Cell]) -> list[Cell]:
    """Each cell once: two labels may well declare the same one."""
    seen: dict[str, Cell] = {}
    for cell in cells:
        if seen.setdefault(cell.id, cell).code != cell.code:
            raise InputError(f"{cell.title} and {seen[cell.id].title} use different files of one name; rename one")
    return list(seen.values())


@contextmanager
def _locked(folder: Folder) -> Iterator[None]:
    folder.work.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder.work / "lock").acquire(timeout=0)
    except Timeout as error:
        raise InputError(f"another run is using {folder.path}; wait for it, or choose other --results") from error
    with lock:
        (folder.work / ".gitignore").write_text("*\n", encoding="utf-8")
        yield
