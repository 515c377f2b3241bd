"""A training cell: the causality test, the run, its probes and its final scores."""

from typing import Any

import torch

from harness.kernels.choice import kernels_used
from harness.metrics.causality import TOLERANCE, future_leak
from harness.metrics.gain import measure_gain
from harness.metrics.stability import measure_stability
from harness.metrics.views import collect_views
from harness.registry import METRICS, TASKS
from harness.runner.cell import Cell
from harness.runner.measure.setting import Setting, allocate
from harness.store.folder import digest, finite
from harness.store.format import Measured
from harness.tasks.base import Split, Task
from harness.train.checkpoint import Checkpoint
from harness.train.evaluate import evaluate, evaluating
from harness.train.history import History
from harness.train.loop import train
from harness.train.step import Stepper, summed_loss

PROBE_TOKENS = 256
EVAL_TOKENS = 2048  # per held-out batch, unless the training batch is larger
BLOWN_UP = 2  # a run that ends above this many times its untrained loss has diverged, although it stayed finite


def measure(cell: Cell, setting: Setting) -> Measured:
    task = TASKS[cell.task["kind"]](cell.data_folder, **{k: v for k, v in cell.task.items() if k != "kind"})
    if task.data["sha256"] != cell.spec["data"]:
        raise ValueError("the data changed after the run was planned; run the suite again")
    model = allocate(cell, cell.subject, setting.device)
    if cell.check_causal and task.geometry.causal and not (leak := future_leak(model, task.geometry)) <= TOLERANCE:
        raise ValueError(
            f"the model leaks the future: changing later tokens moved earlier logits by {leak:.2g} "
            f"(allowed: {TOLERANCE:g}), so its loss would mean nothing"
        )
    return Run(cell, setting, task, Stepper(model, cell.subject.train, task.geometry.vocab, setting.device)).measure()


class Run:
    def __init__(self, cell: Cell, setting: Setting, task: Task, stepper: Stepper) -> None:
        self.cell, self.setting, self.task, self.stepper = cell, setting, task, stepper
        self.recipe = recipe = stepper.recipe
        tokens = task.geometry.context or 64
        self.eval_batch = max(recipe.batch // (recipe.accumulate * recipe.ranks), EVAL_TOKENS // tokens, 1)
        examples = max(1, PROBE_TOKENS // tokens)
        self.probe_batch = next(task.held_out("val", examples, examples)).to(setting.device)
        self.checkpoint = Checkpoint(setting.folder.checkpoint(cell.id), digest([cell.code, cell.resolved]))
        self.start, curves = self.checkpoint.restore(stepper)
        logs = (
            setting.folder.work / "tensorboard" / _log_name(cell) if recipe.tensorboard and stepper.rank == 0 else None
        )
        self.history = History(curves, logs)

    def measure(self) -> Measured:
        if self.start:
            self.history.add(self.start, {"resumed_at": self.start})
        else:
            self._observe(0)
        diverged_at = train(
            self.stepper,
            self.task,
            self.cell.seed,
            self.history,
            self.start,
            self.checkpoint,
            self._observe,
            self.setting.progress,
        )
        losses = [loss for _, loss in self.history.curves["val_loss"]]
        if diverged_at is None and losses[-1] > BLOWN_UP * losses[0]:
            diverged_at = self.recipe.steps
        measured = Measured(series=self.history.close(), kernels=kernels_used(self.stepper.model))
        if diverged_at is not None:
            measured.status, measured.details = "diverged", {"diverged_at": diverged_at}
        elif not self.cell.trial and self.stepper.rank == 0:
            values, details = self._final(losses[-1])
            measured.values, measured.details = finite(values), finite(_shortened(details))
        return measured

    def _observe(self, step: int) -> bool:
        if "gain" in self.cell.metrics:
            with evaluating(self.stepper):
                self.history.add(step, measure_gain(self.stepper.model, self.probe_batch.inputs)[0])
        return self.history.add(step, self._held_out("val", self.recipe.eval_examples))

    def _held_out(self, split: Split, examples: int) -> dict[str, float]:
        scores = evaluate(self.stepper, self.task.held_out(split, self.eval_batch, examples))
        return {f"{split}_{name}": v for name, v in scores.items() if name == "loss" or self.task.reports_accuracy}

    def _final(self, val_loss: float) -> tuple[dict[str, float], dict[str, Any]]:
        model, batch = self.stepper.model, self.probe_batch
        values = self._held_out("test", self.recipe.test_examples)
        losses: dict[Split, float] = {"val": val_loss}
        if values:
            losses["test"] = values["test_loss"]
        with evaluating(self.stepper):
            scores = self.task.scores(model, self.setting.device, losses)
            values, details = values | scores.values, dict(scores.details)
            if "factory" not in self.cell.subject.model and (views := collect_views(model, batch.inputs)):
                details["views"] = views
            if "gain" in self.cell.metrics and (gain := measure_gain(model, batch.inputs)[1]):
                details["gain"] = gain
        self.setting.progress(1.0)
        model.eval()
        if "stability" in self.cell.metrics and (stability := measure_stability(model, batch, _mean_loss)):
            details["stability"] = stability
            norms = stability["jacobian_norm"]  # the last is that of the identity, and would hide a vanishing stack
            values["jacobian_norm"] = torch.tensor(norms[:-1] or norms).max().item()
        for name in sorted(set(self.cell.metrics) & set(METRICS)):
            values[name] = float(METRICS[name](model, batch))
        return values, details


def _mean_loss(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return summed_loss(logits, targets) / (targets >= 0).sum().clamp(min=1)


def _log_name(cell: Cell) -> str:
    return "".join(c if c.isalnum() or c == "=" else "_" for c in cell.title[:80]) + f"-{cell.id}"


def _shortened(value: Any) -> Any:
    """Details are for figures, where six digits are plenty."""
    if isinstance(value, dict):
        return {key: _shortened(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_shortened(item) for item in value]
    return float(f"{value:.6g}") if isinstance(value, float) else value
