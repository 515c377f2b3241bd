"""Users' code: factories, plugins and Hugging Face configs. Everything here executes it."""

import importlib
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import Tensor, nn

from harness.errors import InputError, unknown
from harness.models.build import build, seeded
from harness.models.geometry import Geometry
from harness.registry import BACKBONES, METRICS, MIXERS, TASKS, WIRINGS

importing: ContextVar[str | None] = ContextVar("importing", default=None)
_loaded: dict[Path, ModuleType] = {}
_plugins: list[tuple[str, Path]] = []
_searched: dict[Path, bool] = {}  # the folders of users' files, and whether it was we who put each on sys.path


def build_any(model: Mapping[str, Any], geometry: Geometry, seed: int, folder: Path) -> nn.Module:
    """A model from its options, its `factory` or its `huggingface` config."""
    if "factory" not in model and "huggingface" not in model:
        return build(model, geometry, seed)
    factory = load_factory(model["factory"], folder) if "factory" in model else None
    with seeded(seed, "factory"):
        if factory is None:
            return HuggingFace(model["huggingface"], geometry, model["options"])
        built = factory(**shape_arguments(factory, geometry), **model["options"])
    if not isinstance(built, nn.Module):
        raise InputError(f"{model['factory']} returned {type(built).__name__}, not a torch.nn.Module")
    return built


def shape_arguments(factory: Callable[..., Any], geometry: Geometry) -> dict[str, int]:
    """What a factory is told about the task: those of these arguments that it takes."""
    names = ("vocab", "channels", "size") if geometry.inputs == "images" else ("vocab", "context")
    parameters = inspect.signature(factory).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {name: getattr(geometry, name) for name in names if takes_all or name in parameters}


def load_factory(reference: str, folder: Path) -> Callable[..., Any]:
    place, _, name = reference.rpartition(":")
    if not place or not name.isidentifier():
        raise InputError(f"{reference!r} should read file.py:function or package.module:function")
    module = load_module(place, folder)
    if not callable(getattr(module, name, None)):
        raise InputError(f"{place}: {unknown('function', name, (n for n, v in vars(module).items() if callable(v)))}")
    return getattr(module, name)


def load_plugins(plugins: Iterable[str], folder: Path) -> None:
    """Begin a suite."""
    _plugins[:] = [(plugin, folder) for plugin in plugins]
    reload_users_code()


def reload_users_code() -> None:
    """Forget users' files, which may be another suite's or have been edited, and run the suite's plugins."""
    for registry in (BACKBONES, METRICS, MIXERS, TASKS, WIRINGS):
        registry.forget_plugins()
    ours = {module.__name__ for module in _loaded.values()}
    homes = {str(folder) for folder in _searched}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        top = name.partition(".")[0]
        beside = any(file.startswith((f"{home}{os.sep}{top}.", f"{home}{os.sep}{top}{os.sep}")) for home in homes)
        if name in ours or (beside and top != "harness"):
            del sys.modules[name]
    sys.path[:] = [entry for entry in sys.path if not _searched.get(Path(entry))]
    _loaded.clear()
    _searched.clear()
    importlib.invalidate_caches()
    for plugin, folder in _plugins:
        if plugin in sys.modules:
            importlib.reload(sys.modules[plugin])  # its registrations were just forgotten
        load_module(plugin, folder)


def load_module(place: str, folder: Path) -> ModuleType:
    """Import a `.py` file, relative to `folder`, or a module by name."""
    token = importing.set(place)
    try:
        if place.endswith(".py"):
            path = (folder / Path(place).expanduser()).resolve()
            _search(path.parent, folder)
            return _load_file(path)
        _search(folder)
        return importlib.import_module(place)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"importing {place} raised {type(error).__name__}: {error}") from error
    finally:
        importing.reset(token)


def _load_file(path: Path) -> ModuleType:
    if path not in _loaded:
        if not path.is_file():
            raise InputError(f"no such file: {path}")
        module = ModuleType(f"archbench_user_{len(_loaded)}")
        module.__file__ = str(path)
        sys.modules[module.__name__] = module
        # Compiled afresh: Python's bytecode cache misses an edit that keeps a file's size and second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
        _loaded[path] = module
    return _loaded[path]


def _search(*folders: Path) -> None:
    """Let a user's file import its neighbours, and the suite's."""
    for folder in map(Path.resolve, folders):
        if folder not in _searched:
            _searched[folder] = str(folder) not in sys.path
            sys.path += [str(folder)] * _searched[folder]


class HuggingFace(nn.Module):
    """A causal model of `transformers` with fresh weights, sized for the task's vocabulary and context."""

    def __init__(self, config: Mapping[str, Any], geometry: Geometry, changes: Mapping[str, Any]) -> None:
        from transformers import AutoConfig, AutoModelForCausalLM

        super().__init__()
        task = {"vocab_size": geometry.vocab, "max_position_embeddings": geometry.context, "use_cache": False}
        no_special_tokens = {"pad_token_id": None, "bos_token_id": None, "eos_token_id": None}
        settings = AutoConfig.for_model(**{**config, **task, **no_special_tokens, **changes})
        self.model = AutoModelForCausalLM.from_config(settings, trust_remote_code=False).float()

    def forward(self, ids: Tensor) -> Tensor:
        return self.model(input_ids=ids).logits
