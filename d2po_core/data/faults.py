"""What can be wrong with a row, and how it is counted."""

from dataclasses import dataclass, field
from typing import Any

LINES_KEPT = 20
MAX_ROW_CHARACTERS = 16 * 2**20
TOO_LONG = f"the row is longer than the limit of {MAX_ROW_CHARACTERS:,} characters"


class MalformedRow(Exception):
    """The argument says what is wrong with the row."""


class UnreadableRest(MalformedRow):
    """Nothing after this row can be read, so skipping it would lose more than a row."""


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
