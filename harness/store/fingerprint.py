"""Fingerprints of source code, blind to comments, docstrings, layout and the version of Python."""

import ast
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from harness.store.folder import digest

HARNESS_ROOT = Path(__file__).parents[2]


def fingerprints(files: Iterable[Path], roots: list[Path], follow: Callable[[Path], bool]) -> dict[Path, str]:
    """One for each of `files`, and for each file that they import from under `roots`, as far as `follow` allows."""
    found: dict[Path, str] = {}
    pending = list(files)
    while pending:
        file = pending.pop()
        if file not in found:
            found[file], imports = _parse(file)
            for level, dotted in imports:
                for root in file.parents[level - 1 : level] if level else roots:
                    target = root.joinpath(*dotted.split("."))
                    packages = [target, *target.parents[: dotted.count(".")]]
                    candidates = [target.with_name(f"{target.name}.py"), *(p / "__init__.py" for p in packages)]
                    pending += [path for path in candidates if path.is_file() and follow(path)]
    return found


def changed_files(code: dict[str, str], suite_folder: Path) -> list[str]:
    """Those of a cell's source files that can be found here, and have changed."""
    paths = {key: (HARNESS_ROOT if key.startswith("harness/") else suite_folder) / key for key in code}
    return [key for key, path in paths.items() if path.is_file() and _parse(path)[0] != code[key]]


def _parse(file: Path) -> tuple[str, list[tuple[int, str]]]:
    return _parse_source(file.read_bytes())


@lru_cache(maxsize=4096)
def _parse_source(source: bytes) -> tuple[str, list[tuple[int, str]]]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return digest(source.hex()), []  # whoever imports it reports the error
    return digest(_outline(tree)), list(_imports(tree))


def _outline(node: Any) -> Any:
    if isinstance(node, list):
        return [_outline(item) for item in node if not _is_docstring(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.AST):
        # Newer Pythons add fields, which are empty in code that older ones can run.
        fields = {name: _outline(value) for name, value in ast.iter_fields(node) if value is not None}
        return [type(node).__name__, {name: value for name, value in fields.items() if value != []}]
    return node


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _imports(tree: ast.AST) -> Iterator[tuple[int, str]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.level, node.module or "__init__"
            yield from ((node.level, f"{node.module or ''}.{alias.name}".lstrip(".")) for alias in node.names)
