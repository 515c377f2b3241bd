"""Does a model read the future? Change the tokens from some position on, and watch the logits before it."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from harness.errors import InputError
from harness.metrics.params import count_params
from harness.metrics.probe import borrowed, device_of, main_output, plain_operators
from harness.models.geometry import Geometry

TOLERANCE = 1e-10

WORK = 2**32  # parameters x tokens in each mode: a model within it is cut at every position
MIN_CUTS = 8
TOKENS_PER_PASS = 1024
NARROW = (torch.float32, torch.float16, torch.bfloat16)


def future_leak(model: nn.Module, geometry: Geometry) -> float:
    """The largest change found in a logit when only later tokens change. Above TOLERANCE, the model leaks."""
    if geometry.inputs == "images":
        raise InputError("the causality test needs a sequence, but the task has images")
    device = device_of(model)
    noise = torch.Generator().manual_seed(0)
    *source, ids = geometry.example(1).to(device).inputs
    first = int(geometry.inputs == "pairs")  # id 0 is padding there
    symbols = geometry.vocab - first
    if geometry.context < 2 or symbols < 2:
        return 0.0

    cuts = choose_cuts(geometry.context, count_params(model), noise).to(device)
    later = torch.arange(geometry.context, device=device) >= cuts[:, None]  # [cuts, T]
    shifts = torch.randint(1, symbols, later.shape, generator=noise).to(device)
    variants = torch.where(later, (ids - first + shifts) % symbols + first, ids)

    with plain_operators(), torch.no_grad(), borrowed(model, training=False, parameter=perturbed, buffer=widened):
        return max(largest_change(model, training, source, ids, variants, later) for training in (False, True))


def choose_cuts(context: int, params: int, noise: torch.Generator) -> Tensor:
    """The positions from which tokens change. A leak from one position to the next shows only at the cut between."""
    affordable = max(MIN_CUTS, WORK // (max(params, 2**16) * context))
    shuffled = (torch.randperm(context - 1, generator=noise) + 1).tolist()
    return torch.tensor(list(dict.fromkeys([context // 2, 1, context - 1, *shuffled]))[:affordable])


def largest_change(
    model: nn.Module, training: bool, source: list[Tensor], ids: Tensor, variants: Tensor, later: Tensor
) -> float:
    def logits(rows: Tensor) -> Tensor:
        with borrowed(model, training=training), Float64():  # the same buffers and random numbers each time
            return main_output(model(*(x.repeat(len(rows), 1) for x in source), rows.clone()))

    def changes(rows: Tensor) -> Tensor:
        found = logits(variants[rows])
        same = (found == original) | (found.isnan() & original.isnan())
        gaps = (found - original).abs().nan_to_num(torch.inf).masked_fill(same, 0).amax(-1)  # [rows, T]
        return gaps.masked_fill(later[rows], 0).amax(-1)

    original = logits(ids)
    largest = 0.0
    for rows in torch.arange(len(variants), device=ids.device).split(max(1, TOKENS_PER_PASS // ids.shape[1])):
        # A batch is quick, but its rows can also differ through drop-path or an expert's capacity. So each suspect
        # runs again alone, where its own future is all that has changed.
        for row, change in zip(rows, changes(rows).tolist(), strict=True):
            largest = max(largest, changes(row[None]).item() if change > TOLERANCE else change)
            if largest > TOLERANCE:
                return largest
    return largest


def widened(x: Tensor) -> Tensor:
    return x.to(torch.float64 if x.is_floating_point() else torch.complex128 if x.is_complex() else x.dtype, copy=True)


def perturbed(weight: Tensor) -> Tensor:
    """Gates and mixing weights often start at or near zero, where they hide a leak that training would open."""
    if not (weight.is_floating_point() or weight.is_complex()):
        return weight
    fan_in = weight[0].numel() if weight.dim() > 1 and len(weight) else 1
    return widened(weight).add_(torch.randn_like(weight), alpha=min(0.1, max(fan_in, 1) ** -0.5))


class Float64(TorchFunctionMode):
    """Keep a model in float64 where it asks for less, as routers and norms do, and skip its dropout.

    Under one seed, dropout inside an expert would still depend on how many later tokens the expert got.
    """

    def __enter__(self) -> "Float64":
        self.default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        torch.set_default_dtype(self.default)
        super().__exit__(*error)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.dropout:
            return args[0]
        if func in (Tensor.float, Tensor.half, Tensor.bfloat16):
            func = Tensor.double
        elif func is torch._grouped_mm:
            func = grouped_product
        options = {name: 0.0 if name == "dropout_p" else wide(value) for name, value in (kwargs or {}).items()}
        return func(*map(wide, args), **options)


def wide(argument: Any) -> Any:
    if isinstance(argument, Tensor):
        return argument.double() if argument.dtype in NARROW else argument
    return torch.float64 if isinstance(argument, torch.dtype) and argument in NARROW else argument


def grouped_product(rows: Tensor, weights: Tensor, offs: Tensor, bias: None = None, out_dtype: Any = None) -> Tensor:
    """The experts' product [M, K] by [experts, K, N], which torch lacks in float64. `offs` ends each expert's rows."""
    *groups, unrouted = rows.tensor_split(offs.tolist())
    products = [group @ weight for group, weight in zip(groups, weights, strict=True)]
    return F.pad(torch.cat(products), (0, 0, 0, len(unrouted)))
