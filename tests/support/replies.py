"""Keeps replies in memory, where a worker keeps them in the database."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from d2po_core.judging.replies import Usage


@dataclass
class MemoryReplyStore:
    values: dict[str, dict[str, Any]] = field(default_factory=dict)
    spent: Counter[str] = field(default_factory=Counter)

    def recall(self, keys: Sequence[str]) -> dict[str, dict[str, Any]]:
        return {key: self.values[key] for key in keys if key in self.values}

    def keep(self, values: Mapping[str, dict[str, Any]], usage: Usage) -> None:
        self.values |= values
        self.spent.update(usage)

    def usage(self) -> Usage:
        return self.spent

    def turn_at(self, server: str) -> AbstractContextManager[None]:
        return nullcontext()
