"""A corpus as memory-mapped token ids, in training, validation and test splits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from harness.data import cache, files, text, tokenize
from harness.errors import InputError

SPLITS = ("train", "val", "test")
DEFAULT_SPLIT = (0.9, 0.05, 0.05)


@dataclass(frozen=True)
class Corpus:
    ids: dict[str, np.ndarray]  # by split; one that was not asked for is absent
    size_bytes: dict[str, int]  # of the text behind each split, where that is known
    vocab: int
    record: dict[str, Any]


def check_split(fractions: Sequence[float]) -> None:
    whole = len(fractions) == 3 and math.isclose(sum(fractions), 1, rel_tol=0, abs_tol=1e-13)
    if not whole or min(fractions[:2]) <= 0 or fractions[2] < 0:
        raise InputError(
            f"split = {list(fractions)} must be the shares of training, validation and test, adding up to 1; "
            "only the last may be 0"
        )


def load(
    folder: Path, data: str | list[str], tokenizer: str, split: Sequence[float], column: str, encoding: str
) -> Corpus:
    check_split(split)
    if tokenizer.lower() in ("bytes", "chars"):
        tokenizer = tokenizer.lower()
    if data not in text.NAMES:
        paths = files.find(folder, data, text.NAMES)
        if binaries := [path for path in paths if path.suffix == ".bin"]:
            if tuple(split) != DEFAULT_SPLIT:
                raise InputError("token files are split already; leave out `split`")
            return _token_files(folder, binaries, tokenizer, files.label(data))

    source = text.load(folder, data, column, encoding)
    cuts = source.cuts(split)
    ids, vocab, identity = tokenize.tokenized(source, cuts, folder, tokenizer)
    names = SPLITS if split[2] else SPLITS[:2]
    record = {
        "name": files.label(data),
        "sha256": cache.digest(source.sha256, cuts, identity),
        "text_sha256": source.sha256,
        "tokenizer": files.label(tokenizer),
        **({"version": source.version} if source.version else {}),
    }
    sizes = [end - start for start, end in pairwise(cuts)]
    return Corpus(dict(zip(names, ids, strict=False)), dict(zip(names, sizes, strict=False)), vocab, record)


def _token_files(folder: Path, binaries: list[Path], tokenizer: str, name: str) -> Corpus:
    """nanoGPT's files of 16-bit ids, mapped where they lie. Its meta.pkl is never read: a pickle can run code."""
    paths = {path.stem: path for path in binaries}
    if len(paths) < len(binaries) or not {"train", "val"} <= set(paths) <= set(SPLITS):
        found = files.label([path.name for path in binaries])
        raise InputError(f"token files must be a train.bin, a val.bin and perhaps a test.bin; found {found}")
    for path in binaries:
        if not path.stat().st_size or path.stat().st_size % 2:
            raise InputError(f"{path} is empty, or is not a file of 16-bit token ids")
    ids: dict[str, np.ndarray] = {split: np.memmap(paths[split], "<u2", "r") for split in SPLITS if split in paths}
    named = tokenizer not in ("bytes", "chars")

    def build(_: Path) -> cache.Facts:
        vocab, identity, sizes = max(_largest_id(path) for path in binaries) + 1, None, {}
        if named:
            decoder, symbols, identity = tokenize.hugging_face(folder, tokenizer)
            if vocab > symbols:
                raise InputError(f"{name} holds the id {vocab - 1}, but {tokenizer!r} has only {symbols} symbols")
            vocab = symbols
            for split in ids.keys() - {"train"}:
                parts = np.array_split(ids[split], len(ids[split]) // (1 << 16) + 1)
                sizes[split] = sum(len(decoder.decode(part.tolist()).encode()) for part in parts)
        sha256 = cache.digest({split: cache.file_digest(path) for split, path in paths.items()}, identity)
        return {"vocab": vocab, "sizes": sizes, "sha256": sha256}

    own = tokenize.tokenizer_file(folder, tokenizer) if named else []
    _, facts = cache.prepared("token-files", [*binaries, *own], named and tokenizer, build)
    record = {"name": name, "sha256": facts["sha256"], **({"tokenizer": files.label(tokenizer)} if named else {})}
    return Corpus(ids, facts["sizes"], facts["vocab"], record)


def _largest_id(path: Path) -> int:
    with path.open("rb") as file:
        return max(int(np.frombuffer(piece, "<u2").max()) for piece in iter(lambda: file.read(1 << 20), b""))
