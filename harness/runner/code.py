"""Which source files a cell depends on."""

import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import ModuleType

from harness.store.fingerprint import HARNESS_ROOT, fingerprints

PACKAGE = HARNESS_ROOT / "harness"
# These decide which cells exist and how they are stored, not what a cell measures.
BOOKKEEPING = ("__init__.py", "errors.py", "registry.py", "runner/cell.py", "store/", "suite/")
FUSED = {"cpu": "kernels/cpu", "cuda": "kernels/gpu"}


def code_of(modules: Iterable[str], folder: Path, kernels_for: str | None = None) -> dict[str, str]:
    """Fingerprints of these imported modules, and of what they import from archbench and from their own project.

    Only the fused kernels for the device `kernels_for` are included.
    """
    skip = BOOKKEEPING + tuple(place for device, place in FUSED.items() if device != kernels_for)
    code = [item for name in modules for item in _module_code(sys.modules[name], folder, skip).items()]
    return dict(sorted(code))


def forget_code() -> None:
    """Read the source files again: they may have been edited since the last suite."""
    _module_code.cache_clear()


def file_key(file: Path, folder: Path, otherwise: str | None = None) -> str:
    """A name for a source file that says nothing of where the project is."""
    file = file.resolve()
    for root, prefix in ((PACKAGE / "suites", ""), (PACKAGE, "harness/"), (folder, "")):
        if file.is_relative_to(root.resolve()):
            return prefix + file.relative_to(root.resolve()).as_posix()
    return f"<elsewhere>/{otherwise or file.name}"


@cache
def _module_code(module: ModuleType, folder: Path, skip: tuple[str, ...]) -> dict[str, str]:
    file, folder = Path(str(module.__file__)), folder.resolve()
    root = file.parents[module.__name__.count(".") + (file.stem == "__init__")]
    # An installed package is followed into itself alone, not into its neighbours in site-packages.
    project = root / (module.__package__ or "").partition(".")[0]

    def follow(path: Path) -> bool:
        if path.is_relative_to(PACKAGE):
            return not path.relative_to(PACKAGE).as_posix().startswith(skip)
        beside_suite = path.is_relative_to(folder) and (root == folder or not path.is_relative_to(root))
        return path.is_relative_to(project) or beside_suite

    packages = [
        init for parent in file.parents[: module.__name__.count(".")] if (init := parent / "__init__.py").is_file()
    ]
    found = fingerprints([file, *filter(follow, packages)], [root, folder, HARNESS_ROOT], follow)
    return {
        file_key(path, folder, path.relative_to(root).as_posix() if path.is_relative_to(root) else None): value
        for path, value in found.items()
    }
