"""Blind review of an evaluation's answers by people."""

from typing import Any, Literal

from pydantic import Field

from d2po_core.specs.base import Spec
from d2po_store.views.base import View


class BlindPair(View):
    item: int
    prompt: list[dict[str, Any]]
    left: str
    right: str


class ReviewTurn(View):
    pair: BlindPair | None = Field(description="Null once this reviewer has voted on all.")
    done: int
    total: int


class Vote(Spec):
    choice: Literal["left", "right", "tie"] = Field(description="The better answer, as it was shown to this reviewer.")


class Share(View):
    rate: float
    interval: list[float]
    count: int


class Review(View):
    """Wins are the evaluated model's."""

    model: str
    baseline: str
    wins: int
    ties: int
    losses: int
    reviewers: int
    win_rate: Share | None = Field(description="(wins + ties / 2) / total. Its interval counts each prompt once.")
    judges_win_rate: float | None = Field(description="The same of the model judge, on the same votes.")
    agreement: Share | None = Field(description="Votes that are the model judge's verdict too: win, tie or loss.")
    agreement_without_ties: Share | None = Field(description="Of those where both picked a winner. A coin gets half.")
