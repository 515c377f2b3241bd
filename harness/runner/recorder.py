"""Turn a worker's findings into a stored record."""

from dataclasses import dataclass

from harness.runner.cell import Cell
from harness.store.folder import Folder
from harness.store.format import FINISHED, Machine, Measured, Provenance, Record
from harness.store.provenance import now, versions


@dataclass(frozen=True)
class Recorder:
    folder: Folder
    machine: Machine
    first_seed: int  # the only one whose views are kept: they are a record's bulk, and a report shows one seed's
    commit: str | None
    dirty: bool | None

    def save(self, cell: Cell, measured: Measured, seconds: float) -> None:
        provenance = Provenance(
            created=now(),
            seconds=round(seconds, 2),
            commit=self.commit,
            dirty=self.dirty,
            versions=versions(),
            machine=self.machine,
        )
        if cell.seed != self.first_seed:
            details = {name: found for name, found in measured.details.items() if name != "views"}
            measured = measured.model_copy(update={"details": details})
        identity = {"id": cell.id, "kind": cell.kind, "spec": cell.spec, "resolved": cell.resolved, "code": cell.code}
        self.folder.save_record(Record(**dict(measured), **identity, data=cell.data, provenance=provenance))  # type: ignore[arg-type]
        if measured.status in FINISHED:
            self.folder.checkpoint(cell.id).unlink(missing_ok=True)
