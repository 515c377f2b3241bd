"""Split a pass over tokens between torch's own threads.

After each torch operator its OpenMP workers spin for a while, waiting for the next one. A second pool, Numba's or
Python's, would have to fight them for the cores, so the passes are handed to those same workers.
"""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch
from torch import Tensor

from harness.kernels.cpu.plan import TILE

MIN_ELEMENTS_PER_THREAD = 2**16  # below this, waking a thread costs more than it saves
NO_SCRATCH = torch.empty(0, device="cpu")
Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@cache
def openmp_parallel() -> Any:
    """`GOMP_parallel` from the runtime that torch is linked to, or None if that is not GNU's or compatible."""
    function = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if function is not None:
        function.argtypes, function.restype = [Task, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint], None
    return function


def over_tokens(kernel: Callable[..., None], x: Tensor, scratch_floats: int, *args: Any) -> Tensor:
    """Call `kernel(start, stop, scratch, *args)` on parts of x's tokens; return the scratch space, [parts, floats].

    The parts depend on the shape and the thread count alone, and so does the result.
    """
    tokens, threads = x.shape[0], torch.get_num_threads()
    tiles = -(-tokens // TILE)
    parts = max(1, min(threads, tiles, x.numel() // MIN_ELEMENTS_PER_THREAD))
    scratch = x.new_empty(parts, scratch_floats, dtype=torch.float32) if scratch_floats else NO_SCRATCH
    scratch_at = scratch.data_ptr()
    if parts == 1:
        kernel(0, tokens, scratch_at, *args)
        return scratch

    waiting, errors = iter(range(parts)), []

    def work(_: object) -> None:
        try:
            for part in waiting:
                start, stop = tiles * part // parts * TILE, min(tokens, tiles * (part + 1) // parts * TILE)
                kernel(start, stop, scratch_at + 4 * scratch_floats * part, *args)
        except BaseException as error:  # ctypes would print it and carry on
            errors.append(error)

    if parallel := openmp_parallel():
        parallel(Task(work), None, threads, 0)  # the whole team: a smaller one would make OpenMP end the spare threads
    else:
        with ThreadPoolExecutor(parts) as pool:
            pool.map(work, range(parts))
    if errors:
        raise errors[0]
    return scratch
