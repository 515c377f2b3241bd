"""Sessions for users and for CI. They share one environment, because torch is too large to install for each."""

import hashlib
import os
import shutil
import sys
from pathlib import Path

import nox

nox.options.sessions = ["lint", "tests"]
nox.options.default_venv_backend = "none"

ENVIRONMENT = Path(".nox/shared").absolute()
FRESH = Path("build/bench")


def prepare(session: nox.Session, extra: str = "") -> None:
    """Install the project, with an extra, unless the same requirements are installed already."""
    programs = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
    constraints = Path(os.environ.get("ARCHBENCH_CONSTRAINTS", "constraints.txt"))
    requirements = hashlib.sha256(Path("pyproject.toml").read_bytes() + constraints.read_bytes()).hexdigest()
    stamp = ENVIRONMENT / f"installed-{extra}"
    if not programs.exists():
        session.run(sys.executable, "-m", "venv", str(ENVIRONMENT))
    session.env["PATH"] = f"{programs}{os.pathsep}{os.environ['PATH']}"
    if not stamp.exists() or stamp.read_text() != requirements:
        project = f".[{extra}]" if extra else "."
        run(session, "pip", "install", "--quiet", "--constraint", str(constraints), "--editable", project)
        stamp.write_text(requirements)


def run(session: nox.Session, module: str, *arguments: str | Path) -> None:
    python = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    session.run(python, "-m", module, *arguments)


@nox.session
def bench(session: nox.Session) -> None:
    """[SUITE] [--update] [run's options]: measure afresh into build/bench, or update results/ and reports/."""
    prepare(session)
    arguments = [argument for argument in session.posargs if argument != "--update"]
    suite = arguments.pop(0) if arguments and not arguments[0].startswith("-") else "bench"
    if "--update" in session.posargs:
        run(session, "harness", "run", suite, *arguments)
        run(session, "harness", "index")
        return
    name = Path(suite).stem
    shutil.rmtree(FRESH / "results" / name, ignore_errors=True)
    run(session, "harness", "run", suite, "--results", FRESH / "results", "--reports", FRESH / "reports", *arguments)
    if os.environ.get("CI"):
        summary = ["--summary", path] if (path := os.environ.get("GITHUB_STEP_SUMMARY")) else []
        run(session, "harness", "compare", suite, "--results", FRESH / "results", "--against", "results", *summary)


@nox.session
def report(session: nox.Session) -> None:
    """[--check]: write every report, and the generated parts of the docs, from stored results."""
    prepare(session)
    run(session, "harness", "index", "--with-reports", *session.posargs)
    run(session, "docs.generate", *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """[pytest's options]: the test suite."""
    prepare(session, "test")
    run(session, "pytest", "--numprocesses=auto", "--maxprocesses=8", "--dist=loadfile", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """ruff on all code, and mypy on the source."""
    prepare(session, "lint")
    run(session, "ruff", "check")
    run(session, "ruff", "format", "--check")
    run(session, "mypy")


@nox.session
def micro(session: nox.Session) -> None:
    """[--benchmark-save=NAME | --benchmark-compare]: time the kernels and the training step."""
    prepare(session, "test")
    run(session, "pytest", "benchmarks", *session.posargs)


@nox.session
def cluster(session: nox.Session) -> None:
    """Start a real Slurm on loopback, and run suites on it. Needs root, slurmctld, slurmd and sbatch."""
    prepare(session, "test")
    run(session, "pytest", "-m", "cluster", "tests/cluster", *session.posargs)
