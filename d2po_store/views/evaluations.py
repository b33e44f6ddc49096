"""Answers, verdicts and the benchmarks' files."""

from datetime import datetime
from typing import Any

from pydantic import Field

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
