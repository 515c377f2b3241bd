"""An architecture with its options checked: how to build it, what identifies it, and which code it uses."""

import inspect
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache
from importlib import metadata, util
from pathlib import Path
from typing import Any

import torch
from torch import nn

from harness.errors import InputError, unknown
from harness.models.build import parts_of
from harness.models.external import build_any, load_factory, load_module, shape_arguments
from harness.models.geometry import Geometry
from harness.models.site import Site
from harness.runner.code import code_of, file_key
from harness.store.format import Json
from harness.suite.limits import MAX_DEPTH
from harness.suite.options import check_options, option_names, with_defaults, without_defaults


@dataclass(frozen=True)
class Architecture:
    """Assembled from registered parts."""

    options: Json
    geometry: Geometry
    folder: Path

    @property
    def given(self) -> Json:
        """What `build_any` takes."""
        return self.options

    def takes(self) -> set[str]:
        return option_names(self._parts()) | {"backbone"}

    def with_options(self, options: Mapping[str, Any]) -> "Architecture":
        return replace(self, options=self.options | dict(options))

    def checked(self) -> "Architecture":
        backbone = {name: str(value).lower() for name, value in self.options.items() if name == "backbone"}
        options = check_options(self._parts(), {k: v for k, v in self.options.items() if k != "backbone"})
        if options.get("depth", 0) > MAX_DEPTH:
            raise InputError(f"depth: at most {MAX_DEPTH:,} blocks, but it is {options['depth']:,}")
        if "wiring" in options:
            options["wiring"] = options["wiring"].lower()
        if "block" in options:
            options["block"] = tuple(name.lower() for name in options["block"])
            if not options["block"]:
                raise InputError("block: needs at least one mixer")
        checked = replace(self, options=options | backbone)
        checked.modules()  # the parts refuse senseless combinations as they are built
        return checked

    def identity(self) -> Json:
        return without_defaults(self._parts(), self.options)

    def resolved(self) -> Json:
        return with_defaults(self._parts(), self.options)

    def modules(self) -> frozenset[str]:
        """The Python modules that define it."""
        return _modules_of(json.dumps([self.options, asdict(self.geometry)]), tuple(self._parts()), self.folder)

    def code(self, device: str) -> dict[str, str]:
        return code_of(self.modules(), self.folder, kernels_for=device)

    def skeleton(self) -> nn.Module:
        """The model on the meta device, where it takes no memory."""
        with torch.device("meta"):
            return build_any(self.given, self.geometry, 0, self.folder)

    def _parts(self) -> list[Any]:
        structure: Json = {name: self.options[name] for name in ("block", "wiring") if name in self.options}
        backbone = {name: str(value) for name, value in self.options.items() if name == "backbone"}
        return parts_of(check_options([Site], structure) | backbone, self.geometry)


@dataclass(frozen=True)
class Factory(Architecture):
    """A user's function. Planning imports it, but only workers call it."""

    reference: str

    @property
    def given(self) -> Json:
        return {"factory": self.reference, "options": self.options}

    def takes(self) -> set[str]:
        function = load_factory(self.reference, self.folder)
        named = {p.name for p in inspect.signature(function).parameters.values() if p.kind is not p.VAR_KEYWORD}
        return (named | set(self.options)) - set(shape_arguments(function, self.geometry))

    def checked(self) -> "Architecture":
        function = load_factory(self.reference, self.folder)
        signature, shape = inspect.signature(function), shape_arguments(function, self.geometry)
        try:
            json.dumps(self.options, allow_nan=False)
            signature.bind(**shape, **self.options)
        except (TypeError, ValueError) as error:
            strays = [name for name in self.options if name not in signature.parameters]
            cause = unknown("option", strays[0], signature.parameters) if strays else error
            raise InputError(f"options: {cause}") from error
        return self

    def identity(self) -> Json:
        place, _, name = self.reference.rpartition(":")
        if place.endswith(".py"):
            place = file_key(self.folder / Path(place).expanduser(), self.folder)
        return {"factory": f"{place}:{name}", "options": self.options}

    def resolved(self) -> Json:
        return self.identity()

    def modules(self) -> frozenset[str]:
        place = self.reference.rpartition(":")[0]
        return frozenset({load_module(place, self.folder).__name__})


@dataclass(frozen=True)
class HuggingFaceConfig(Architecture):
    """The design of a Hugging Face model, without its weights."""

    config: Json

    @classmethod
    def read(cls, reference: str, options: Json, geometry: Geometry, folder: Path) -> "HuggingFaceConfig":
        if util.find_spec("transformers") is None:
            raise InputError("huggingface: needs the `huggingface` extra (pip install transformers)")
        path = folder / Path(reference).expanduser()
        path = path / "config.json" if path.is_dir() else path
        try:
            config = json.loads(path.read_bytes()) if path.suffix == ".json" else {"model_type": reference}
        except (OSError, ValueError) as error:
            raise InputError(f"huggingface: cannot read {path}: {error}") from error
        return cls(options, geometry, folder, {key: value for key, value in config.items() if not key.startswith("_")})

    @property
    def given(self) -> Json:
        return {"huggingface": self.config, "options": self.options}

    def takes(self) -> set[str]:
        return set(self.options) | set(self.config)

    def checked(self) -> "Architecture":
        from transformers import CONFIG_MAPPING

        kind = self.config.get("model_type", "")
        if kind not in CONFIG_MAPPING:
            raise InputError(f"huggingface: {unknown('model type', kind, CONFIG_MAPPING.keys())}")
        defaults = CONFIG_MAPPING[kind]()
        for name in self.options:
            if not hasattr(defaults, name):
                raise InputError(f"options: {unknown('option', name, defaults.to_dict())}")
        return self

    def identity(self) -> Json:
        return self.given

    def resolved(self) -> Json:
        return self.given

    def code(self, device: str) -> dict[str, str]:
        return {"transformers": metadata.version("transformers")}


@cache
def _modules_of(description: str, parts: tuple[Any, ...], folder: Path) -> frozenset[str]:
    options, geometry = json.loads(description)
    options = {name: tuple(value) if isinstance(value, list) else value for name, value in options.items()}
    try:
        model = Architecture(options, Geometry(**geometry), folder).skeleton()
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"the model cannot be built: {type(error).__name__}: {error}") from error
    built = {type(module).__module__ for module in model.modules()}
    return frozenset({part.__module__ for part in parts} | {name for name in built if name.startswith("harness.")})
