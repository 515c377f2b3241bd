"""Text out of plain, JSON Lines and Parquet files, a piece at a time."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from harness.data.files import open_text, optional, suffix
from harness.errors import InputError, unknown

PIECE = 1 << 20  # characters or bytes held at once


def pieces(path: Path, column: str, encoding: str) -> Iterator[str]:
    """A file's text, with \\n for every line end. Each row of a table ends with one."""
    if suffix(path) in (".jsonl", ".ndjson", ".json"):
        yield from _rows(_json_lines(path, column, encoding), column)
    elif suffix(path) == ".parquet":
        yield from _rows(_parquet(path, column), column)
    else:
        with open_text(path, encoding) as file:
            while piece := file.read(PIECE):
                if "\0" in piece:
                    raise InputError(
                        f"{path} is not {encoding} text: it holds zero bytes; leave it out, or set `encoding`"
                    )
                yield piece


def _rows(rows: Iterable[tuple[str, Any]], column: str) -> Iterator[str]:
    for place, value in rows:
        if value is not None and not isinstance(value, str):
            raise InputError(f"{place}: column {column!r} holds {type(value).__name__}, not text")
        if value:
            yield value.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n") + "\n"


def _json_lines(path: Path, column: str, encoding: str) -> Iterator[tuple[str, Any]]:
    with open_text(path, encoding) as file:
        for number, line in enumerate(file, 1):
            if line.isspace():
                continue
            place = f"{path}, line {number}"
            try:
                row = json.loads(line)
            except json.JSONDecodeError as error:
                raise InputError(f"{place}: expected one JSON object on each line ({error.msg})") from error
            if not isinstance(row, dict):
                raise InputError(f"{place}: expected one JSON object on each line")
            if column not in row:
                raise InputError(f"{place}: {unknown('column', column, row)}")
            yield place, row[column]


def _parquet(path: Path, column: str) -> Iterator[tuple[str, Any]]:
    parquet = optional("pyarrow.parquet", "parquet")
    try:
        with parquet.ParquetFile(path, buffer_size=PIECE, pre_buffer=False) as file:
            if column not in file.schema_arrow.names:
                raise InputError(f"{path}: {unknown('column', column, file.schema_arrow.names)}")
            for batch in file.iter_batches(256, columns=[column], use_threads=False):
                yield from ((str(path), value) for value in batch.column(0).to_pylist())
    except (optional("pyarrow", "parquet").ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"cannot read {path} as Parquet: {error}") from error
