"""The one form that every layout is read into."""

import hashlib
import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

Message = dict[str, Any]
Form = Literal["chat", "raw", "either"]


class Record(BaseModel):
    """A prompt and its responses, the best first."""

    line: int
    prompt: list[Message]
    responses: list[Message]
    ranks: list[int] | None = Field(None, description="Only where responses tie. The best have rank 0.")
    scores: list[float] | None = Field(None, description="In a generated dataset: each response's.")
    label: bool | None = Field(None, description="Of an unpaired row: whether its one response is desirable.")
    form: Form = Field("chat", description="`raw` text gets no chat template. For `either`, the job decides.")
    tools: list[dict[str, Any]] | None = None
    template_arguments: dict[str, Any] | None = None

    @property
    def places(self) -> list[int]:
        """Each response's rank. A lone response has 0 if it is desirable, and 1 if not."""
        return [int(not self.label)] if self.label is not None else self.ranks or list(range(len(self.responses)))

    def best_and_worst(self) -> Self:
        if len(self.responses) <= 2:
            return self
        ends = [self.responses[0], self.responses[-1]]
        return self.model_copy(update={"responses": ends, "ranks": None, "scores": None})

    def prompt_digest(self) -> bytes:
        """Equal for rows that ask the same thing."""
        return hashlib.blake2b(json.dumps(self.prompt, sort_keys=True).encode(), digest_size=16).digest()

    def as_line(self) -> bytes:
        return self.model_dump_json(exclude_defaults=True).encode() + b"\n"


def read_records(path: Path, stride: int = 1) -> Iterator[Record]:
    with path.open("rb") as lines:
        yield from map(Record.model_validate_json, islice(lines, 0, None, stride))


def undecided_records(path: Path) -> Iterator[Record]:
    """Those whose form is `either`. The others are not parsed."""
    with path.open("rb") as lines:
        records = (Record.model_validate_json(line) for line in lines if b'"form":"either"' in line)
        yield from (record for record in records if record.form == "either")


def count_records(path: Path) -> int:
    with path.open("rb") as lines:
        return sum(1 for _ in lines)


def content_of(line: bytes) -> bytes:
    """A stored record without its line number, which comes first."""
    return line.partition(b",")[2]


def content_digest(line: bytes) -> bytes:
    return hashlib.sha256(content_of(line)).digest()[:16]
