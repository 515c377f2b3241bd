"""Where a measurement runs, and the check that its model can fit there."""

import ctypes
import platform
from collections.abc import Callable
from dataclasses import dataclass

import psutil
import torch
from torch import nn

from harness.metrics.params import count_params
from harness.models.external import build_any, reload_users_code
from harness.runner.cell import Cell, Subject
from harness.store.folder import Folder
from harness.train.seeds import seed_other_generators

TRAINING_BYTES_PER_PARAMETER = 16  # weight, gradient and two moments, in fp32


@dataclass(frozen=True)
class Setting:
    device: torch.device
    folder: Folder  # for checkpoints and logs
    repeat: int  # which of a cost cell's processes this is
    progress: Callable[[float], object]


def settle_process(threads: int) -> None:
    """Remove what would favour one architecture over another."""
    torch.set_num_threads(threads)
    torch.backends.cudnn.allow_tf32 = False  # by default convolutions would get TF32, and matrix products not
    # glibc hands freed tensors back after every step and faults them in again, which adds time that depends on the
    # order of allocations. Have it keep them, as CUDA's allocator does.
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)  # the largest that it accepts


def allocate(cell: Cell, subject: Subject, device: torch.device) -> nn.Module:
    """Build the model, unless it certainly cannot be trained in the device's memory."""
    try:
        with torch.device("meta"):
            params = count_params(build_any(subject.model, subject.geometry, cell.seed, cell.code_folder))
    except (RuntimeError, TypeError):
        params = 0  # a user's constructor may need real tensors; the real build reports any other fault
    recipe, geometry = subject.train, subject.geometry
    logits = recipe.batch // (recipe.ranks * recipe.accumulate) * max(1, geometry.context) * geometry.vocab
    needed = TRAINING_BYTES_PER_PARAMETER * params + 4 * logits
    there = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else psutil.virtual_memory().total
    if needed > there:
        raise MemoryError(
            f"training {params:,} parameters on batches of {recipe.batch:,} needs at least {needed / 1e9:,.1f} GB, "
            f"and the device has {there / 1e9:,.1f} GB; nothing was allocated"
        )
    if "factory" in subject.model:
        reload_users_code()  # it may have cached tensors of the meta device
    seed_other_generators(cell.seed)
    return build_any(subject.model, subject.geometry, cell.seed, cell.code_folder)
