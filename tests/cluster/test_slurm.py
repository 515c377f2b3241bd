import os
import signal
import subprocess
import time

import pytest

import harness

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("slurm")]

# Stops in step 12 while the file `pause` exists, and says which job it is.
MODEL = """
import os, pathlib, time, torch
class Pausing(torch.nn.Embedding):
    calls = 0
    def forward(self, ids):
        self.calls += self.training
        while self.calls == 12 and os.path.exists("pause"):
            job = "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format(**os.environ)
            pathlib.Path(f"paused-{job}").touch()
            time.sleep(0.2)
        return super().forward(ids)
def build(vocab):
    return Pausing(vocab, vocab)
"""
REST = "steps = 20\ncheckpoint_every = 5\n[arch.a]\nfactory = 'model.py:build'"
ON_SLURM = ("--slurm", "--device", "cpu")


def paused_jobs(project, count):
    deadline = time.monotonic() + 180
    while len(jobs := sorted(path.name.removeprefix("paused-") for path in project.glob("paused-*"))) < count:
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return jobs


def losses(table):
    return table[table.metric == "train_loss"].value.tolist()


def test_an_array_outlives_its_launcher_and_later_edits(project, suite_file, launch):
    (project / "model.py").write_text(MODEL)
    suite = suite_file(REST, "seeds = [0, 1, 2]")
    local = harness.run(suite, "local", None, "cpu")
    (project / "pause").touch()
    launcher = launch("run", suite, *ON_SLURM)
    paused_jobs(project, 2)  # the node has two cores, so the third job is still queued
    os.killpg(launcher.pid, signal.SIGHUP)
    launcher.communicate()

    (project / "model.py").write_text("raise SystemExit('edited after launch')")
    subprocess.run(["scontrol", "requeue", paused_jobs(project, 2)[0]], check=True)
    paused_jobs(project, 3)
    (project / "model.py").write_text(MODEL)
    again = launch("run", suite, *ON_SLURM)
    while "cells to run" not in (line := again.stderr.readline()):
        assert line
    time.sleep(1)
    (project / "pause").unlink()
    assert again.communicate(timeout=400) and again.returncode == 0

    table = harness.load(suite)
    assert losses(table) == losses(local)
    assert table[table.metric == "resumed_at"].value.tolist() == [10]
    assert len({job.partition("_")[0] for job in paused_jobs(project, 3)}) == 1  # nothing was submitted twice
    assert len(list((project / "results/s/.work/slurm").glob("code-*"))) == 1


def test_a_cancelled_job_fails_its_cell_and_a_preempted_one_requeues_itself(project, suite_file, launch):
    (project / "model.py").write_text(MODEL)
    suite = suite_file(REST + "\n[cost]\nprocesses = 1", "seeds = [0, 1]")
    (project / suite).write_text((project / suite).read_text().replace('["loss"]', '["loss", "memory"]'))
    (project / "pause").touch()
    launcher = launch("run", suite, *ON_SLURM)
    cancelled, preempted = paused_jobs(project, 2)
    subprocess.run(["scancel", cancelled], check=True)
    subprocess.run(["scancel", "--signal=USR2", preempted], check=True)  # what Slurm sends before it preempts
    time.sleep(12)
    (project / "pause").unlink()
    assert "cancelled" in launcher.communicate(timeout=400)[1]
    assert launcher.returncode == 1

    table = harness.load(suite)
    assert dict(table.dropna(subset="seed").groupby("seed").status.first()) == {0: "failed", 1: "ok"}
    assert table[table.metric == "resumed_at"].value.tolist() == [10]
    assert table[table.metric == "peak_bytes"].value.item() > 16 * 256**2
