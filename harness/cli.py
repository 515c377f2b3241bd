"""The command line: parse, call, print. Commands import what they need, so that most never import torch."""

import json
import shlex
import signal
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from harness.errors import InputError
from harness.store.folder import Folder, Results
from harness.suite.load import built_in_suites, load_suite, suite_folder, suite_name

app = typer.Typer(
    help="Compare architectures: is one really better, and what does it cost?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
out = Console(markup=False, highlight=False, emoji=False)


class Device(StrEnum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"


SuiteArgument = Annotated[str, typer.Argument(metavar="SUITE", help="A suite file, or a built-in suite's name.")]
ResultsOption = Annotated[Path, typer.Option(help="Folder of results, with one subfolder per suite.")]
ReportsOption = Annotated[Path, typer.Option(help="Folder of reports, with one subfolder per suite.")]
CheckOption = Annotated[bool, typer.Option("--check", help="Write nothing; fail if out of date.")]
DeviceOption = Annotated[Device, typer.Option(help="Where to train and time.")]
RESULTS, REPORTS = Path("results"), Path("reports")


@app.command()
def run(
    suite: SuiteArgument,
    results: ResultsOption = RESULTS,
    reports: ReportsOption = REPORTS,
    device: DeviceOption = Device.auto,
    jobs: Annotated[int | None, typer.Option(min=1, help="Cells at once. By default they fill the machine.")] = None,
    slurm: Annotated[bool, typer.Option("--slurm", help="Run the cells as Slurm jobs.")] = False,
) -> None:
    """Measure whatever is missing or stale, then write the report."""
    source = load_suite(suite)
    from harness.runner.execute import execute

    failed = execute(source, results, device.value, jobs, slurm)
    _write_report(Folder(results / source.name).results(), reports / source.name)
    if failed:
        _fail(f"{len(failed)} cells failed; the next run retries them. Tracebacks: {results / source.name}/.work/logs")


@app.command()
def report(
    suite: SuiteArgument, results: ResultsOption = RESULTS, reports: ReportsOption = REPORTS, check: CheckOption = False
) -> None:
    """Write the report from stored results alone."""
    name = suite_name(suite)
    stored = Folder(results / name).results()
    from harness.report.write import check_report
    from harness.store.fingerprint import changed_files

    folder = suite_folder(suite)
    stale = [changed for record in stored.records.values() if (changed := changed_files(record.code, folder))]
    if stale:
        files = sorted({file for changed in stale for file in changed})
        _say(f"{len(stale)} cells are stale, and `run` would repeat them. Changed: {', '.join(files)}")
    if not check:
        _write_report(stored, reports / name)
    elif differences := check_report(stored, reports / name):
        _fail("\n".join([f"{reports / name} does not follow from its results:", *differences]))


@app.command()
def index(
    results: ResultsOption = RESULTS,
    reports: ReportsOption = REPORTS,
    check: CheckOption = False,
    with_reports: Annotated[bool, typer.Option("--with-reports", help="Every suite's own report too.")] = False,
) -> None:
    """Write the page that gathers the claims of every stored suite."""
    from harness.report.index import check_index, write_index
    from harness.report.write import check_report, write_report

    names = sorted({path.parent.name for path in results.glob("*/manifest-*.json")})
    if not names:
        raise InputError(f"no results in {results}")
    stored = {name: Folder(results / name).results() for name in names}
    suites = stored if with_reports else {}
    if check:
        differences = [f"{name}: {line}" for name in suites for line in check_report(stored[name], reports / name)]
        if differences := differences + check_index(stored, reports):
            _fail("\n".join([f"{reports} does not follow from {results}:", *differences]))
        return
    for name in suites:
        _say(f"Report: {write_report(stored[name], reports / name)}")
    write_index(stored, reports)


@app.command()
def export(suite: SuiteArgument, results: ResultsOption = RESULTS) -> None:
    """Print the tidy table as CSV."""
    from harness.analysis.tidy import to_csv
    from harness.api import load

    sys.stdout.buffer.write(to_csv(load(suite, results)).encode())


@app.command()
def compare(
    suite: SuiteArgument,
    against: Annotated[Path, typer.Option(help="Folder of the stored results to compare with.")],
    results: ResultsOption = RESULTS,
    summary: Annotated[Path | None, typer.Option(help="A file to append the summary to.")] = None,
) -> None:
    """Fail if the results are worse than stored ones. Prints a Markdown summary."""
    from harness.analysis.compare import compare
    from harness.report.gate import gate_summary

    name = suite_name(suite)
    outcome = compare(Folder(results / name).results(), Folder(against / name).results())
    print(gate_summary(outcome))
    if summary:
        with summary.open("a", encoding="utf-8") as file:
            print(gate_summary(outcome), file=file)
    if outcome.failed:
        _fail("The comparison failed.")


@app.command()
def count(preset: str, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """Count a preset's parameters, and its forward FLOPs for one example."""
    from harness.runner.count import count_preset

    counts = count_preset(preset)
    print(json.dumps(counts) if as_json else f"{counts['params']:,} parameters, {counts['flops']:,} FLOPs")


@app.command()
def plan(suite: SuiteArgument, results: ResultsOption = RESULTS, device: DeviceOption = Device.auto) -> None:
    """Show a suite's cells, their state, and an estimate of the time left."""
    source = load_suite(suite)
    from harness.runner.plan import plan

    planned = plan(source, results, device.value)
    for cell in planned.cells:
        print(f"{cell.id:16}  {cell.state:7}  {cell.seconds:7.0f} s  {cell.title}")
    print(planned.summary())


@app.command(name="list")
def list_all() -> None:
    """Show the built-in suites, presets, wirings, mixers, backbones, tasks and metrics."""
    from harness.models.presets import PRESETS
    from harness.registry import BACKBONES, MIXERS, TASKS, WIRINGS, options_of
    from harness.suite.spec import COST_METRICS, COUNT_METRICS, TRAIN_METRICS

    sections = {
        "Suites": {name: load_suite(path).suite.title for name, path in built_in_suites().items()},
        "Presets": {name: preset.summary for name, preset in PRESETS.items()},
    }
    for title, registry in {"Wirings": WIRINGS, "Mixers": MIXERS, "Backbones": BACKBONES, "Tasks": TASKS}.items():
        sections[f"{title}, with their options"] = {name: ", ".join(options_of(registry[name])) for name in registry}
    for title, rows in sections.items():
        table = Table(show_header=False, box=None)
        for row in rows.items():
            table.add_row(*row)
        out.print(title, style="bold")
        out.print(table, "")
    out.print("Metrics:", ", ".join((*COUNT_METRICS, *COST_METRICS, *TRAIN_METRICS)))


@app.command()
def init(folder: Annotated[Path, typer.Argument(help="Where to write them.")] = Path()) -> None:
    """Write a working suite, with an example wiring and an example model."""
    # Results are filed under the suite's name, so two starters must not share one.
    suite = folder / f"{folder.resolve().name.lstrip('.') or 'suite'}.toml"
    starter = Path(__file__).parent / "starter"
    starters = {suite: starter / "suite.toml"} | {folder / path.name: path for path in sorted(starter.glob("*.py"))}
    if taken := [str(target) for target in starters if target.exists()]:
        raise InputError(f"{taken[0]} exists already; nothing was written")
    folder.mkdir(parents=True, exist_ok=True)
    for target, path in starters.items():
        target.write_bytes(path.read_bytes())
    _say(f"Wrote {', '.join(map(str, starters))}. Next: archbench run {shlex.quote(str(suite))}")


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # unwind, and so stop the workers
    try:
        app()
    except (InputError, OSError) as error:
        _say(f"error: {error}")
        sys.exit(2)


def _write_report(stored: Results, folder: Path) -> None:
    from harness.report.terminal import summary
    from harness.report.write import write_report

    page = write_report(stored, folder)
    out.print(summary(stored))
    _say(f"Report: {page}")


def _say(message: str) -> None:
    print(message, file=sys.stderr)


def _fail(message: str) -> None:
    _say(message)
    raise typer.Exit(1)
