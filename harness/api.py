"""The Python interface. Each function imports what it needs, so that `load` never imports torch."""

from pathlib import Path
from typing import TYPE_CHECKING

from harness.store.folder import Folder
from harness.suite.load import SuiteLike, load_suite, suite_name

if TYPE_CHECKING:
    from pandas import DataFrame


def run(
    suite: SuiteLike,
    results: str | Path = "results",
    reports: str | Path | None = "reports",
    device: str = "auto",
    jobs: int | None = None,
    *,
    name: str | None = None,
    slurm: bool = False,
) -> "DataFrame":
    """Measure whatever is missing or stale, write the report unless `reports` is None, and return the tidy table.

    `suite` is a path, a built-in suite's name, a `Suite`, or a dict of a suite's keys; `name` names its folders.
    Bad input raises InputError. A failed cell raises nothing: see the `status` column.
    """
    from harness.runner.execute import execute

    source = load_suite(suite, name)
    execute(source, Path(results), device, jobs, slurm)
    if reports is not None:
        from harness.report.write import write_report

        write_report(Folder(Path(results) / source.name).results(), Path(reports) / source.name)
    return load(suite, results, name=name)


def load(suite: SuiteLike, results: str | Path = "results", *, name: str | None = None) -> "DataFrame":
    """The tidy table of a suite's stored results."""
    from harness.analysis.tidy import tidy

    return tidy(Folder(Path(results) / suite_name(suite, name)).results())
