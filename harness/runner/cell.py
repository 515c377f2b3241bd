"""A cell: one measurement, with everything that a worker needs to make it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from harness.models.geometry import Geometry
from harness.store.folder import digest
from harness.store.format import FINISHED, Json, Kind, Record
from harness.suite.spec import Train

State = Literal["missing", "stale", "retry", "done"]


@dataclass(frozen=True)
class Subject:
    """A model, and how it is stepped."""

    model: Json  # for `build_any`
    geometry: Geometry
    train: Train


@dataclass(frozen=True)
class Cell:
    kind: Kind
    title: str
    spec: Json
    resolved: Json
    code: dict[str, str]
    subject: Subject
    device: str
    code_folder: Path  # what factories and plugins are relative to
    plugins: tuple[str, ...]
    timeout_s: float
    metrics: tuple[str, ...] = ()
    threads: int = 1
    # Training
    data_folder: Path = Path()
    task: Json = field(default_factory=dict)
    data: Json | None = None
    seed: int = 0
    trial: bool = False  # of a learning rate; it never sees the test split
    check_causal: bool = True
    # Cost
    baseline: Subject | None = None
    processes: int = 1
    repeats: int = 1

    @property
    def id(self) -> str:
        return digest([self.kind, self.spec])

    @property
    def ranks(self) -> int:
        return self.subject.train.ranks if self.kind == "train" else 1

    def state(self, record: Record | None) -> State:
        if record is None:
            return "missing"
        if record.status not in FINISHED:
            return "retry"
        return "done" if record.code == self.code and _agree(record.resolved, self.resolved) else "stale"


def _agree(stored: Any, current: Any) -> bool:
    """Whether no default has changed. An option that only one side knows is no disagreement."""
    if isinstance(stored, dict) and isinstance(current, dict):
        return all(_agree(stored[key], current[key]) for key in stored.keys() & current.keys())
    return bool(stored == current)
