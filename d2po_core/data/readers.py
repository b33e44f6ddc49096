"""Reads a file of any supported format a row at a time. The format is told from its content, not its name."""

import gzip
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from d2po_core.data.csv_rows import read_csv
from d2po_core.data.json_rows import ArrayReader, read_lines
from d2po_core.errors import InvalidDatasetError

MAX_EXPANDED_BYTES = 32 * 2**30
MAX_EXPANSION = 200
"""Real text expands 3 to 10 times. Repetitive test data may do more, so small files are let through."""
ANY_EXPANSION_BYTES = 256 * 2**20
_OPENING_BYTES = 2**18
_PARQUET_ROWS_AT_ONCE = 64
_GZIP, _PARQUET = b"\x1f\x8b", b"PAR1"


def check_opening(file: IO[bytes]) -> str:
    """The file's format. Refuses at once a file that is plainly something else."""
    opening = file.read(_OPENING_BYTES)
    if opening.startswith((_GZIP, _PARQUET)):
        return "gzip" if opening.startswith(_GZIP) else "parquet"
    text = opening.decode("utf-8-sig", errors="replace").lstrip()
    if not text:
        raise InvalidDatasetError("The file is empty.", field="file")
    if "\0" in text[:8]:
        raise InvalidDatasetError(
            "Line 1: the file is not UTF-8 text, Parquet or gzip. Save it as JSON Lines, JSON or CSV in UTF-8; "
            f"it starts with {opening[:8]!r}.",
            field="file",
        )
    return {"[": "array", "{": "lines"}.get(text[0], "csv")


def read_rows(
    path: Path, is_header: Callable[[list[str]], bool], scratch: Path | None = None
) -> Iterator[tuple[int, Any]]:
    """Yield (line, row), or (line, MalformedRow) where there is no row. In Parquet, a line is a row's number."""
    limit = min(MAX_EXPANDED_BYTES, max(ANY_EXPANSION_BYTES, MAX_EXPANSION * path.stat().st_size))
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        if _format(path) == "gzip":
            path = _unzipped(path, Path(folder, "plain"), limit)
        if (kind := _format(path)) == "gzip":
            raise InvalidDatasetError("The file is gzipped twice. Compress it once.", field="file")
        if kind == "parquet":
            yield from enumerate(_read_parquet(path, limit), start=1)
            return
        # Undecodable bytes survive as surrogates, so that the row that holds them can be named.
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as text:
            if kind == "csv":
                yield from read_csv(text, is_header)
            else:
                yield from ArrayReader(text).rows() if kind == "array" else read_lines(text)


def _format(path: Path) -> str:
    with path.open("rb") as file:
        return check_opening(file)


def _check_expansion(size: int, limit: int) -> None:
    if size > limit:
        raise InvalidDatasetError(
            f"The file expands past its limit of {limit:,} bytes. Split it, or send it uncompressed.", field="file"
        )


def _unzipped(path: Path, plain: Path, limit: int) -> Path:
    try:
        with gzip.open(path) as source, plain.open("wb") as target:
            while chunk := source.read(2**20):
                target.write(chunk)
                _check_expansion(target.tell(), limit)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidDatasetError(f"The gzip file is damaged or cut off: {error}.", field="file") from None
    return plain


def _read_parquet(path: Path, limit: int) -> Iterator[Any]:
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            _check_expansion(sum(group.total_byte_size for group in groups), limit)
            size = 0
            for batch in file.iter_batches(_PARQUET_ROWS_AT_ONCE, use_threads=False):
                size += batch.nbytes  # the metadata counts a repeated value once
                _check_expansion(size, limit)
                yield from map(_without_nulls, batch.to_pylist())
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InvalidDatasetError(f"The Parquet file cannot be read: {error!s:.200}", field="file") from None


def _without_nulls(value: Any) -> Any:
    """Parquet gives every object of a column all the keys that any of them has."""
    if isinstance(value, dict):
        return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}
    return [_without_nulls(inner) for inner in value] if isinstance(value, list) else value
