"""Answers, verdicts and the benchmarks' files."""

from datetime import datetime
from typing import Any

from pydantic import Field, model_validator

from d2po_store.views.base import View


class Verdict(View):
    value: float | str | None = Field(description="In the benchmark's terms, for the order shown. Null if it failed.")
    model_shown_first: bool | None = Field(None, description="Null where one answer is graded.")
    reply: str


class JudgedAnswer(View):
    id: str
    category: str
    turn: int = 1
    prompt: list[dict[str, Any]]
    answer: str
    baseline: str | None = None
    score: float | None = Field(description="From 0 to 1 against the baseline, or a rating. Null if it does not count.")
    verdicts: list[Verdict]

    @model_validator(mode="before")
    @classmethod
    def _from_the_first_format(cls, row: Any) -> Any:
        """Objects are never rewritten, so the rows that were stored under schema 0001 are read as they are."""
        if not isinstance(row, dict) or "trained" not in row:
            return row
        labels = {"first": "A>B", "second": "B>A", "tie": "A=B"}
        verdicts = [
            {"value": labels.get(row[order]["winner"]), "model_shown_first": is_first, "reply": row[order]["reason"]}
            for order, is_first in (("base_first", False), ("trained_first", True))
        ]
        return row | {
            "id": "held-out",
            "category": "custom",
            "answer": row["trained"],
            "baseline": row["base"],
            "verdicts": verdicts,
        }


class AnswerSet(View):
    id: str
    name: str
    count: int
    created_at: datetime


class BenchmarkFile(View):
    benchmark: str
    name: str
    size_bytes: int | None = Field(description="Null until it is stored.")
    licence: str
