"""The life of a worker process: one measurement, or one rank of one."""

import importlib
import multiprocessing
import os
import signal
import threading
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import torch
import torch.distributed as dist

from harness.models.external import load_plugins
from harness.runner.cell import Cell
from harness.runner.measure.setting import Setting, settle_process
from harness.store.fingerprint import changed_files
from harness.store.folder import Folder
from harness.store.format import Measured
from harness.store.provenance import without_paths

MEASURERS = {"count": "counting", "train": "training", "cost": "costing"}
REPORT_EVERY_S = 0.25


@dataclass(frozen=True)
class Assignment:
    cell: Cell
    repeat: int
    rank: int
    gpu: int | None
    folder: Folder
    rendezvous: Path  # a file through which the ranks find each other
    environment: dict[str, str]  # the runner's present one; the fork server's is from its start


def work(assignment: Assignment, pipe: Connection) -> None:
    """Send progress as numbers from 0 to 1, and last the result."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the runner's to handle
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    os.environ.clear()
    os.environ.update(assignment.environment)
    os.dup2(2, 1)  # whatever a model prints is a message, not output
    reported_at = 0.0

    def progress(done: float) -> None:
        nonlocal reported_at
        if time.monotonic() - reported_at > REPORT_EVERY_S:
            reported_at = time.monotonic()
            pipe.send(done)

    cell = assignment.cell
    try:
        if changed := changed_files(cell.code, cell.code_folder):
            raise RuntimeError(f"{changed[0]} was edited after this run began; run the suite again")
        measurer = importlib.import_module(f"harness.runner.measure.{MEASURERS[cell.kind]}")
        load_plugins(cell.plugins, cell.code_folder)
        setting = Setting(_enter_device(assignment), assignment.folder, assignment.repeat, progress)
        progress(0.0)
        result = measurer.measure(cell, setting)
    except (Exception, SystemExit) as error:
        result = _failure(error, assignment)
    pipe.send(result)
    if cell.ranks > 1:
        time.sleep(cell.timeout_s)  # leaving would break the other ranks' connections; the runner ends them together


def _enter_device(assignment: Assignment) -> torch.device:
    cell = assignment.cell
    settle_process(cell.threads)
    device = torch.device("cpu") if assignment.gpu is None else torch.device("cuda", assignment.gpu)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if cell.ranks > 1:
        store = dist.FileStore(str(assignment.rendezvous), cell.ranks)
        backend = "nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, store=store, rank=assignment.rank, world_size=cell.ranks)
    return device


def _failure(error: BaseException, assignment: Assignment) -> Measured:
    log = assignment.folder.work / "logs" / f"{assignment.cell.id}.txt"
    with suppress(OSError):  # a full disk may be the very failure
        log.parent.mkdir(exist_ok=True)
        log.write_text(traceback.format_exc(), encoding="utf-8")
    exhausted = isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)
    message = without_paths(f"{type(error).__name__}: {error}")[:1000]
    return Measured(status="oom" if exhausted else "failed", error=message)


def _leave_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
