"""Give a design its baseline's size or training budget."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Literal

from harness.errors import InputError, unknown
from harness.metrics.flops import count_flops, forward_flops
from harness.metrics.params import count_params
from harness.runner.architecture import Architecture
from harness.runner.designs import Design
from harness.runner.measure.counting import on_meta_or_cpu
from harness.store.format import Matched

SEARCH_NEAR = 64  # how far to look for a value that the model accepts, such as a width that its heads divide
LARGEST_FACTOR = 256
STEP_OF_FLOATS = 1 / 64


def match_size(
    design: Design, baseline: Design, quantity: Literal["params", "flops"], vary: str
) -> tuple[Design, Matched]:
    """Solve the option `vary` for the baseline's parameters, or its forward FLOPs per example."""
    resolved = design.model.resolved()
    start = resolved.get("options", resolved).get(vary)
    if start is None and vary not in design.model.takes():
        raise InputError(unknown("option", vary, design.model.takes()))
    if isinstance(start, bool) or not isinstance(start, int | float) or start <= 0:
        raise InputError(f"{vary} needs a positive number to start from, but it is {start!r}")
    unit = STEP_OF_FLOATS if isinstance(start, float) else 1

    def size(model: Architecture) -> int:
        measure = forward_flops if quantity == "flops" else lambda built, _: count_params(built)
        return on_meta_or_cpu(measure, model.given, model.geometry, 1, model.folder)

    @cache
    def size_at(units: int) -> int | None:
        try:
            return size(design.model.with_options({vary: units * unit}).checked())
        except Exception:  # users' models refuse a size in every way there is
            return None

    try:
        size(design.model)
        target = size(baseline.model)
    except Exception as error:
        raise InputError(f"the model or its baseline cannot be measured: {type(error).__name__}: {error}") from error
    units = nearest(size_at, target, max(1, round(start / unit)))
    matched = Matched(quantity=quantity, option=vary, value=units * unit, target=target, achieved=size_at(units) or 0)
    return replace(design, model=design.model.with_options({vary: units * unit}).checked()), matched


def nearest(size_at: Callable[[int], int | None], target: int, start: int) -> int:
    """The positive integer whose size is nearest `target`. Sizes grow with it, and are None where it is refused."""

    def accepted(low: int, high: int, near: int) -> int | None:
        around = sorted(
            range(max(low, near - SEARCH_NEAR), min(high, near + SEARCH_NEAR) + 1), key=lambda n: abs(n - near)
        )
        return next((n for n in around if size_at(n) is not None), None)

    sizes: dict[int, int] = {}
    low, high, guess = 1, start * LARGEST_FACTOR, start
    while (value := accepted(low, high, guess)) is not None:
        sizes[value] = size_at(value) or 0
        if sizes[value] == target:
            break
        low, high = (value + 1, high) if sizes[value] < target else (low, value - 1)
        guess = min((low + high) // 2, 2 * value)
    if not sizes or (len(sizes) > 1 and len(set(sizes.values())) == 1):
        raise InputError("this option does not change the size")
    return min(sizes, key=lambda value: abs(sizes[value] - target))


def step_flops(design: Design) -> int:
    model = design.model
    return on_meta_or_cpu(count_flops, model.given, model.geometry, design.train.batch, model.folder).train


def match_steps(
    design: Design, baseline: Design, quantity: Literal["train_flops", "train_time"], own: float, theirs: float
) -> tuple[Design, Matched]:
    """Solve the steps, given what one step costs the design (`own`) and the baseline (`theirs`)."""
    target = theirs * baseline.train.steps
    steps = max(1, round(target / own))
    matched = Matched(quantity=quantity, option="steps", value=steps, target=target, achieved=own * steps)
    return replace(design, train=design.train.model_copy(update={"steps": steps})), matched
