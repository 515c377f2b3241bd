"""A benchmark and analysis harness for architecture comparisons. The names here are the public interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from harness.errors import InputError
from harness.registry import METRICS, MIXERS, WIRINGS

if TYPE_CHECKING:
    from harness.api import load, run
    from harness.models.site import Site
    from harness.models.wiring.base import SkipPath, Wiring, all_sublayers
    from harness.models.wiring.hc import HC
    from harness.models.wiring.mhc import MHC
    from harness.models.wiring.streams import expand_streams, reduce_streams
    from harness.suite.spec import Suite

__all__ = [
    "HC", "MHC", "InputError", "Site", "SkipPath", "Suite", "Wiring", "all_sublayers", "expand_streams", "load",
    "metric", "mixer", "reduce_streams", "run", "wiring",
]  # fmt: skip

metric, mixer, wiring = METRICS.register, MIXERS.register, WIRINGS.register

# Imported on first use, so that `import harness` does not import torch.
_HOMES = {
    "api": ("load", "run"),
    "models.site": ("Site",),
    "models.wiring.base": ("SkipPath", "Wiring", "all_sublayers"),
    "models.wiring.hc": ("HC",),
    "models.wiring.mhc": ("MHC",),
    "models.wiring.streams": ("expand_streams", "reduce_streams"),
    "suite.spec": ("Suite",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"harness.{home}"), name)
    raise AttributeError(f"module 'harness' has no attribute {name!r}")
