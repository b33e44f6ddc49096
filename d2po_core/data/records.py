"""The one form that every layout is read into."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel

Message = dict[str, Any]
LINES_KEPT = 20


class Record(BaseModel):
    """A prompt and its responses, the best first."""

    line: int
    prompt: list[Message]
    responses: list[Message]
    tools: list[dict[str, Any]] | None = None
    template_arguments: dict[str, Any] | None = None

    def prompt_digest(self) -> bytes:
        """Equal for rows that ask the same thing."""
        return hashlib.blake2b(json.dumps(self.prompt, sort_keys=True).encode(), digest_size=16).digest()

    def as_line(self) -> bytes:
        return self.model_dump_json(exclude_none=True).encode() + b"\n"


def read_records(path: Path) -> Iterator[Record]:
    with path.open("rb") as lines:
        for line in lines:
            yield Record.model_validate_json(line)


class SkippedRow(Exception):
    """A well-formed row that cannot be trained on. The argument is the reason's stable name."""


@dataclass
class Tally:
    """Rows by reason, with the first line numbers of each."""

    reasons: dict[str, dict[str, Any]] = field(default_factory=dict)

    def add(self, reason: str, line: int) -> None:
        entry = self.reasons.setdefault(reason, {"count": 0, "lines": []})
        entry["count"] += 1
        if len(entry["lines"]) < LINES_KEPT:
            entry["lines"].append(line)

    def __str__(self) -> str:
        return "; ".join(
            f"{entry['count']} {reason} (first on line {entry['lines'][0]})" for reason, entry in self.reasons.items()
        )
