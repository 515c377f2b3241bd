"""Progress bars, and a line for each finished cell."""

from types import TracebackType

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn

from harness.runner.cell import Cell
from harness.store.folder import Folder

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class Bars:
    """Called with the running cells; one that is no longer among them has finished."""

    def __init__(self, stage: str, cells: list[Cell], folder: Folder) -> None:
        self.folder, self.total, self.finished = folder, len(cells), 0
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
        )
        self.bars = Progress(*columns, console=console, transient=True, refresh_per_second=2, speed_estimate_period=300)
        self.overall = self.bars.add_task(stage, total=self.total)
        self.shown: dict[str, tuple[Cell, TaskID]] = {}
        console.print(f"{stage}: {self.total} cells to run")

    def __enter__(self) -> "Bars":
        self.bars.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if error is None:
            self({})
        self.bars.stop()

    def __call__(self, running: dict[str, tuple[Cell, float]]) -> None:
        for key in [key for key in self.shown if key not in running]:
            cell, bar = self.shown.pop(key)
            self.bars.remove_task(bar)
            self._announce(cell)
        for key, (cell, done) in running.items():
            if key not in self.shown:
                self.shown[key] = cell, self.bars.add_task(f"  {cell.title[:50]}", total=1)
            self.bars.update(self.shown[key][1], completed=done)
        self.bars.update(self.overall, completed=self.finished + sum(done for _, done in running.values()))

    def _announce(self, cell: Cell) -> None:
        self.finished += 1
        record = self.folder.record(cell.id)
        assert record is not None
        left_s = self.bars.tasks[0].time_remaining or 0
        pace = f"{record.provenance.seconds:.0f} s" + (f"; about {left_s / 60:.0f} min left" if left_s > 60 else "")
        cause = f": {record.error}" if record.error else ""
        console.print(f"[{self.finished}/{self.total}] {cell.title}: {record.status} ({pace}){cause}")
