"""Judges behind a server, and how rewards become verdicts."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any, Protocol

from d2po_core.data.messages import said
from d2po_core.data.records import Message
from d2po_core.judging.asks import Ask, Verdict
from d2po_core.judging.replies import Replies, Reply
from d2po_core.judging.server_client import Call, ServerClient, Unusable

Conversation = list[Message]


def as_verdicts(found: Sequence[Reply]) -> list[Verdict]:
    return [Verdict(None, reply.failure) if reply.failure else Verdict(**reply.value) for reply in found]


@dataclass(frozen=True)
class ServerJudge:
    client: ServerClient

    @property
    def identity(self) -> dict[str, Any]:
        return self.client.identity

    def decide(self, asks: Sequence[Ask], replies: Replies, failure_share: float) -> list[Verdict]:
        def perform(index: int, call: Any) -> dict[str, Any]:
            return asdict(asks[index].form.from_server(asks[index], call))

        requests = [[ask.form.name, ask.body()] for ask in asks]
        return as_verdicts(self.client.ask("judging", requests, perform, replies, failure_share))


class Rewards(Protocol):
    @property
    def identity(self) -> dict[str, Any]: ...

    def score(self, conversations: Sequence[Conversation], replies: Replies, failure_share: float) -> list[Reply]:
        """Each value has a `score` for the conversation's last turn."""


@dataclass(frozen=True)
class EndpointRewards:
    client: ServerClient

    @property
    def identity(self) -> dict[str, Any]:
        return self.client.identity

    def score(self, conversations: Sequence[Conversation], replies: Replies, failure_share: float) -> list[Reply]:
        def perform(index: int, call: Call) -> dict[str, Any]:
            score = call({"messages": conversations[index]}).get("score")
            if type(score) not in (int, float) or not math.isfinite(score):
                raise Unusable('The reply is not {"score": NUMBER}.')
            return {"score": score}

        return self.client.ask("judging", conversations, perform, replies, failure_share)


@dataclass(frozen=True)
class RewardJudge:
    rewards: Rewards

    @property
    def identity(self) -> dict[str, Any]:
        return self.rewards.identity

    def decide(self, asks: Sequence[Ask], replies: Replies, failure_share: float) -> list[Verdict]:
        conversations = [[*ask.conversation, said("assistant", answer)] for ask in asks for answer in ask.answers]
        scored = self.rewards.score(conversations, replies, failure_share)
        replies.cut_for_the_judge.update(reply.value.get("truncated", False) for reply in scored)
        rest = iter(scored)
        return [_from_rewards(ask, list(islice(rest, len(ask.answers)))) for ask in asks]


def _from_rewards(ask: Ask, scored: list[Reply]) -> Verdict:
    if failure := next((reply.failure for reply in scored if reply.failure), None):
        return Verdict(None, failure)
    scores = [reply.value["score"] for reply in scored]
    return Verdict(ask.form.from_scores(scores), f"The rewards are {' and '.join(f'{each:.4g}' for each in scores)}.")
