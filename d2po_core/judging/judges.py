"""Judges behind a server, and how rewards become verdicts."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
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
        if cut := sum(reply.value.get("truncated", False) for reply in scored):
            message = f"{cut / len(scored):.0%} of the answers were cut to the reward model's context."
            replies.reporter.event("warning", message, code="judge_context")
        return [_compare(*each) for each in zip(asks, scored[::2], scored[1::2], strict=True)]


def _compare(ask: Ask, first: Reply, second: Reply) -> Verdict:
    if failure := first.failure or second.failure:
        return Verdict(None, failure)
    one, other = first.value["score"], second.value["score"]
    return Verdict(ask.form.by_score[1 + (one < other) - (one > other)], f"The rewards are {one:.4g} and {other:.4g}.")
