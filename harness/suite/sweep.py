"""Grids over options."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from harness.errors import InputError
from harness.suite.spec import Arch, Suite

TABLES = ("model", "task", "train")


def axes_of(suite: Suite, arch: Arch) -> dict[str, list[Any]]:
    """The values of each axis, under keys such as `model.depth`. An architecture's own key takes it off that axis."""
    fixed = {"model": {**(arch.model_extra or {}), **arch.options}, "task": arch.task, "train": arch.train}
    taken = {f"{table}.{name}" for table, options in fixed.items() for name in options}
    return {key: values for key, values in _axes(suite.sweep) if key not in taken} | dict(_axes(arch.sweep))


def points(axes: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))


def under(table: str, point: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a point that belongs to one table."""
    return {key.removeprefix(f"{table}."): value for key, value in point.items() if key.startswith(f"{table}.")}


def _axes(grid: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    for name, values in grid.items():
        key = prefix + name
        if isinstance(values, dict):
            yield from _axes(values, f"{key}.")
        elif key.partition(".")[0] not in TABLES or "." not in key:
            raise InputError(f"sweep.{key}: name the table too, as in {', '.join(f'{t}.{name}' for t in TABLES)}")
        elif not isinstance(values, list | tuple) or not values:
            raise InputError(f"sweep.{key}: needs a list of values")
        else:
            yield key, list(values)
