"""A count cell: parameters and FLOPs."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor, nn

from harness.metrics.flops import count_flops
from harness.metrics.params import count_params
from harness.models.external import build_any, reload_users_code
from harness.models.geometry import Geometry
from harness.runner.cell import Cell
from harness.runner.measure.setting import Setting
from harness.store.format import Json, Measured

Counted = TypeVar("Counted")
Inputs = tuple[Tensor, ...]


def measure(cell: Cell, setting: Setting) -> Measured:
    def count(model: nn.Module, inputs: Inputs) -> Measured:
        measured = Measured(values={"params": count_params(model)})
        if "flops" in cell.metrics:
            flops = count_flops(model, inputs)
            measured.values |= {"flops_forward": flops.forward, "flops_train": flops.train}
            measured.details = {"flops_by_module": flops.by_module, "uncounted": flops.uncounted, "note": flops.note}
        return measured

    subject = cell.subject
    return on_meta_or_cpu(count, subject.model, subject.geometry, subject.train.batch, cell.code_folder)


def on_meta_or_cpu(
    count: Callable[[nn.Module, Inputs], Counted], model: Json, geometry: Geometry, batch: int, folder: Path
) -> Counted:
    """Count on the meta device, or with real tensors if a user's model reads their values. The counts are the same."""
    try:
        with torch.device("meta"):
            built = build_any(model, geometry, 0, folder)
        inputs = tuple(one.expand(batch, *one.shape[1:]).to("meta").contiguous() for one in geometry.example(1).inputs)
        return count(built, inputs)
    except (RuntimeError, TypeError):
        if "factory" not in model and "huggingface" not in model:
            raise
    reload_users_code()  # it may have cached tensors of the meta device
    return count(build_any(model, geometry, 0, folder), geometry.example(batch).inputs)
