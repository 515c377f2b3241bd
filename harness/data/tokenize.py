"""Text to token ids, a piece at a time: characters, or a Hugging Face tokenizer."""

import codecs
import hashlib
import sys
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from harness.data import cache, files
from harness.data.text import Text
from harness.errors import InputError

PIECE_BYTES = 1 << 17  # a tokenizer needs about a hundred times this in memory


def tokenized(text: Text, cuts: list[int], folder: Path, tokenizer: str) -> tuple[list[np.ndarray], int, str]:
    """The ids of each split, the number of symbols, and what identifies the tokenizer wherever its file lives."""
    if tokenizer == "bytes":
        content = np.memmap(text.path, np.uint8, "r")
        return [content[start:end] for start, end in pairwise(cuts)], 256, "bytes"

    def build(out: Path) -> cache.Facts:
        encode, vocab, identity = _characters(text) if tokenizer == "chars" else _subwords(folder, tokenizer)
        dtype, ends = np.min_scalar_type(vocab - 1), [0]
        with (out / "ids.bin").open("wb") as file:
            for start, end in pairwise(cuts):
                for piece in _pieces(text.path, start, end):
                    file.write(np.asarray(encode(piece), dtype).tobytes())
                ends.append(file.tell() // dtype.itemsize)
        if not ends[-1]:
            raise InputError(f"the tokenizer {tokenizer!r} finds no tokens in the data")
        return {"dtype": dtype.name, "ends": ends, "vocab": vocab, "identity": identity}

    own = [] if tokenizer == "chars" else tokenizer_file(folder, tokenizer)
    place, facts = cache.prepared("tokens", [text.path, *own], [cuts, tokenizer], build)
    ids = np.memmap(place / "ids.bin", facts["dtype"], "r")
    return [ids[start:end] for start, end in pairwise(facts["ends"])], facts["vocab"], facts["identity"]


def tokenizer_file(folder: Path, tokenizer: str) -> list[Path]:
    """The tokenizer's file, or nothing if it is named on the Hugging Face Hub."""
    path = files.resolve(folder, tokenizer)
    if (path / "tokenizer.json").is_file():
        return [path / "tokenizer.json"]
    if path.is_file():
        return [path]
    if tokenizer.endswith(".json") or tokenizer.startswith((".", "/", "~")):
        raise InputError(f"there is no tokenizer file at {path}")
    return []


def hugging_face(folder: Path, name: str) -> tuple[Any, int, str]:
    """A tokenizer, its number of symbols, and a digest of it."""
    library, own = files.optional("tokenizers", "tokenizers"), tokenizer_file(folder, name)
    try:
        if own:
            tokenizer = library.Tokenizer.from_str(own[0].read_text(encoding="utf-8-sig"))
        else:
            tokenizer = library.Tokenizer.from_pretrained(name)
    except Exception as error:  # the library raises nothing narrower
        raise InputError(
            f"cannot load the tokenizer {name!r}; "
            f"use 'bytes', 'chars', a tokenizer.json or a Hugging Face name ({error})"
        ) from error
    # A file saved for fine-tuning may cut or pad everything it encodes.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    identity = cache.file_digest(own[0]) if own else hashlib.sha256(tokenizer.to_str().encode()).hexdigest()
    return tokenizer, max(tokenizer.get_vocab().values(), default=0) + 1, identity


def _subwords(folder: Path, name: str) -> tuple[Callable[[str], Any], int, str]:
    tokenizer, vocab, identity = hugging_face(folder, name)
    return lambda piece: tokenizer.encode(piece, add_special_tokens=False).ids, vocab, identity


def _characters(text: Text) -> tuple[Callable[[str], Any], int, str]:
    """Characters numbered in the order of their code points, as nanoGPT numbers them."""

    def points(piece: str) -> np.ndarray:
        return np.frombuffer(piece.encode("utf-32-le"), "<u4")

    seen = np.zeros(sys.maxunicode + 1, bool)
    for piece in _pieces(text.path, 0, text.size_bytes):
        seen[points(piece)] = True
    ids = np.cumsum(seen) - 1
    return lambda piece: ids[points(piece)], int(seen.sum()), "chars"


def _pieces(path: Path, start: int, end: int) -> Iterator[str]:
    """Text cut before white space, where subword tokenizers cut it anyway."""
    decoder, rest = codecs.getincrementaldecoder("utf-8")(), ""
    with path.open("rb") as file:
        file.seek(start)
        for offset in range(start, end, PIECE_BYTES):
            piece = rest + decoder.decode(file.read(min(PIECE_BYTES, end - offset)))
            last_space = max(piece.rfind(" "), piece.rfind("\n"), 0)
            cut = len(piece[:last_space].rstrip()) or len(piece)
            yield piece[:cut]
            rest = piece[cut:]
    yield rest
