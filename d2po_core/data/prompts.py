"""A dataset's prompts, each once, without holding them in memory."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from d2po_core.data.records import Record, read_records

T = TypeVar("T")


def evenly(items: Sequence[T], most: int | None) -> list[T]:
    count = min(len(items), most or len(items))
    return [items[place * len(items) // count] for place in range(count)]


@dataclass(frozen=True)
class DistinctPrompts:
    path: Path
    first_rows: dict[bytes, int]
    """By each prompt's digest."""

    @classmethod
    def of(cls, path: Path, *also_in: Path) -> Self:
        rows: dict[bytes, int] = {}
        for ordinal, record in enumerate(read_records(path)):
            rows.setdefault(record.prompt_digest(), ordinal)
        for other in also_in:
            theirs = cls.of(other).first_rows
            rows = {digest: ordinal for digest, ordinal in rows.items() if digest in theirs}
        return cls(path, rows)

    @property
    def key(self) -> str:
        """The same for the same prompts, in whatever order and with whatever responses."""
        return hashlib.sha256(b"".join(sorted(self.first_rows))).hexdigest()[:16]

    def sample(self, most: int | None) -> Iterator[Record]:
        drawn = set(evenly(list(self.first_rows.values()), most))
        with self.path.open("rb") as lines:
            yield from (Record.model_validate_json(line) for ordinal, line in enumerate(lines) if ordinal in drawn)
