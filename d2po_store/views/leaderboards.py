"""Models rated from all the verdicts of one judge on one set of prompts."""

from datetime import datetime
from typing import Any

from pydantic import Field

from d2po_store.views.base import View


class LeaderboardSummary(View):
    id: str
    judge: dict[str, Any]
    prompt_set: str
    jobs: int
    updated_at: datetime


class Rating(View):
    name: str
    group: int = Field(description="Models of different groups never met, not even through others.")
    tier: int = Field(description="Ratings compare only within one. Its mean is 1000.")
    elo: float | None = Field(None, description="Bradley-Terry. Null for a model that is alone in its tier.")
    elo_interval: list[float] | None = None
    plackett_luce: float | None = Field(None, description="On the same scale. Null without k-wise verdicts.")
    plackett_luce_interval: list[float] | None = None
    borda: float | None = Field(None, description="The mean win rate against the opponents that it has met.")
    borda_interval: list[float] | None = None
    opponents: int
    prompts: int
    never_lost: bool = False
    never_won: bool = False


class Leaderboard(LeaderboardSummary):
    standings: list[Rating]
    notes: list[str]
