"""Any source of text as one clean UTF-8 file in the cache, and where to cut it into splits."""

import hashlib
import importlib.metadata
import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np

from harness.data import cache, documents, files, public
from harness.errors import InputError

NAMES = ("sympy", "tinyshakespeare", "gcide")


@dataclass(frozen=True)
class Text:
    path: Path
    size_bytes: int
    sha256: str
    version: str | None  # of the package that the text came from
    file_ends: list[int] | None  # where splits may end; anywhere, if None

    def cuts(self, fractions: Sequence[float]) -> list[int]:
        """The offsets at which each split starts, and the end. They are the same under every tokenizer."""
        content = np.memmap(self.path, np.uint8, "r")
        cuts = [0]
        for share in accumulate(fractions):
            cut = min(int(round(share, 12) * self.size_bytes), self.size_bytes)
            if self.file_ends:
                cut = self.file_ends[np.abs(np.array(self.file_ends) - cut).argmin()]
            while cut < self.size_bytes and content[cut] & 0xC0 == 0x80:  # inside a character
                cut += 1
            cuts.append(cut)
        return cuts


def load(folder: Path, data: str | list[str], column: str, encoding: str) -> Text:
    if data == "sympy":
        paths, encoding = _sympy_files(), "utf-8"
    elif data == "tinyshakespeare":
        paths, encoding = [public.locate("tinyshakespeare.txt")], "utf-8"
    elif data == "gcide":
        paths, encoding = [public.locate("gcide.dict.dz")], "cp1252"  # ASCII, but for a few stray bytes
    else:
        paths = files.find(folder, data, NAMES)

    def build(out: Path) -> cache.Facts:
        if data == "tinyshakespeare":
            public.verify("tinyshakespeare.txt", paths[0])
        sha256, ends = _concatenate(paths, column, encoding, out / "text.bin")
        if not ends[-1]:
            raise InputError(f"the data {files.label(data)!r} are empty")
        return {
            "size_bytes": ends[-1],
            "sha256": sha256,
            "version": importlib.metadata.version("sympy") if data == "sympy" else None,
            "file_ends": ends if data == "sympy" else None,
        }

    place, facts = cache.prepared("text", paths, [data in NAMES, column, encoding], build)
    return Text(place / "text.bin", **facts)


def _sympy_files() -> list[Path]:
    spec = importlib.util.find_spec("sympy")
    if spec is None or spec.origin is None:
        raise InputError("the data set 'sympy' is the source of that package: pip install sympy")
    package = Path(spec.origin).parent
    paths = [path for path in files.walk(package, skip=("tests", "__pycache__")) if path.suffix == ".py"]
    # Shuffled by name, so that every split draws on the whole package.
    return sorted(paths, key=lambda path: cache.digest(path.parts[len(package.parts) :]))


def _concatenate(paths: list[Path], column: str, encoding: str, target: Path) -> tuple[str, list[int]]:
    sha256, ends, last = hashlib.sha256(), [], b"\n"
    with target.open("wb") as out:
        for path in paths:
            gap = b"" if last == b"\n" else b"\n"  # each file starts on a line of its own
            for piece in documents.pieces(path, column, encoding):
                try:
                    content = gap + piece.encode()
                except UnicodeEncodeError as error:
                    raise InputError(f"{path} holds half of a character: {piece[error.start]!a}") from error
                out.write(content)
                sha256.update(content)
                gap, last = b"", content[-1:]
            ends.append(out.tell())
    return sha256.hexdigest(), ends
