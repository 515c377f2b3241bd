"""Start and watch the worker processes of one measurement."""

import multiprocessing
import os
import signal
import sys
import time
import uuid
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any

from harness.runner.cell import Cell
from harness.runner.worker import Assignment, work
from harness.store.folder import Folder
from harness.store.format import Measured

# A server imports these once and forks each worker, which then starts in a fraction of a second. Our own modules are
# not among them, so that a worker always runs the code that was fingerprinted, in a long-lived notebook too.
PRELOADED = ["torch", "torch._dynamo", "numba", "pydantic.main", "fvcore.nn", "psutil"]
START_UP_S = 120  # allowed before a worker's first sign of life, if the suite's timeout is shorter


def _context() -> Any:
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    return context


def start_server(deaf_to: set[signal.Signals]) -> None:
    """Start the fork server with some signals blocked, in it and in every worker, unless it is running already."""
    from multiprocessing import forkserver, resource_tracker

    _context()
    resource_tracker.ensure_running()  # first, because it unblocks signals
    before = signal.pthread_sigmask(signal.SIG_BLOCK, deaf_to)
    try:
        forkserver.ensure_running()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Attempt:
    """One fresh process for a cell, or one for each of its ranks."""

    def __init__(self, cell: Cell, repeat: int, gpus: list[int], folder: Folder) -> None:
        self.cell, self.gpus = cell, gpus
        self.done = 0.0
        self.started = time.monotonic()
        self.deadline = self.started + max(cell.timeout_s, START_UP_S)
        self.rendezvous = folder.work / f"ranks-{uuid.uuid4().hex}"
        self.workers: dict[Connection, Any] = {}
        context = _context()
        if context.get_start_method() == "forkserver":
            start_server({signal.SIGINT})  # Ctrl-C is the runner's to handle, during the server's imports too
        for rank in range(cell.ranks):
            gpu = gpus[rank] if gpus else None
            assignment = Assignment(cell, repeat, rank, gpu, folder, self.rendezvous, dict(os.environ))
            ours, theirs = context.Pipe(duplex=False)
            process = context.Process(target=work, args=(assignment, theirs))
            _start(process)
            theirs.close()
            self.workers[ours] = process

    def poll(self) -> Measured | None:
        """The result, once there is one. A crash or a hang is a result too."""
        for rank, (pipe, process) in enumerate(self.workers.items()):
            while pipe.poll():
                try:
                    message = pipe.recv()
                except (EOFError, OSError):
                    process.join(5)
                    return _death(process.exitcode)
                self.deadline = time.monotonic() + self.cell.timeout_s
                if not isinstance(message, Measured):
                    self.done = message
                elif rank == 0 or message.error:
                    return message
        if time.monotonic() > self.deadline:
            return Measured(status="timeout", error=f"no progress for {self.cell.timeout_s:g} s (timeout_s)")
        return None

    def stop(self) -> None:
        for pipe, process in self.workers.items():
            process.kill()
            process.join()
            pipe.close()
        self.rendezvous.unlink(missing_ok=True)


def _start(process: Any) -> None:
    """Start a process without running the caller's script in it again, which would need a main guard."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        process.start()
    finally:
        sys.modules["__main__"] = main


def _death(exit_code: int | None) -> Measured:
    if exit_code is None or exit_code >= 0:
        return Measured(status="failed", error=f"the worker exited with status {exit_code} before it had a result")
    name = signal.Signals(-exit_code).name
    if name == "SIGKILL":
        return Measured(status="oom", error="the worker was killed (SIGKILL), which usually means memory ran out")
    return Measured(status="failed", error=f"the worker was ended by {name}")
