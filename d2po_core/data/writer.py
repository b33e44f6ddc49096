"""Writes a dataset's records, and keeps count of what it holds."""

import hashlib
from array import array
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from d2po_core.data.faults import LINES_KEPT
from d2po_core.data.records import content_digest


def is_first_of_its_kind(digests: bytes | bytearray) -> NDArray[np.bool_]:
    """For 16-byte digests end to end. A set of them would take six times the memory."""
    first = np.zeros(len(digests) // 16, bool)
    first[np.unique(np.frombuffer(digests, "V16"), return_index=True)[1]] = True
    return first


class RecordWriter:
    def __init__(self, path: Path) -> None:
        self._file = path.open("wb")
        self._digests = bytearray()
        self._lines = array("q")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __len__(self) -> int:
        return len(self._lines)

    def write(self, line: int, stored: bytes) -> None:
        self._file.write(stored)
        self._digests += content_digest(stored)
        self._lines.append(line)

    def report(self) -> dict[str, Any]:
        repeats = np.asarray(self._lines)[~is_first_of_its_kind(self._digests)]
        return {
            "rows": len(self),
            "content_hash": hashlib.sha256(self._digests).hexdigest(),
            "duplicates": {"count": len(repeats), "lines": repeats[:LINES_KEPT].tolist()},
        }
