"""Whoever answers prompts. A server and a file of answers do so without torch."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Protocol

import numpy as np

from d2po_core.data.messages import conversation_text
from d2po_core.data.records import Record
from d2po_core.errors import InvalidSpecError
from d2po_core.judging.replies import Replies
from d2po_core.judging.server_client import ServerClient, Unusable, reply_text
from d2po_core.scoring.files import StoredAnswer
from d2po_core.specs.evaluation import Judging


@dataclass(frozen=True)
class Prompt:
    id: str
    record: Record
    max_new_tokens: int
    temperature: float = 0
    seed: int = 0
    turn: int = 0
    """Which of the question's answers is wanted."""


@dataclass(frozen=True)
class Answer:
    text: str
    tokens: int | None = None
    cut_off: bool = False
    opening_space: str = ""
    """It belongs to the answer where that continues raw text."""


def seeded_prompt(record: Record, spec: Judging, temperature: float, number: int = 0) -> Prompt:
    """For the record's so-manyth answer. The other prompts have no part in its seed."""
    seed = np.random.default_rng([spec.seed, number, *record.prompt_digest()]).integers(2**31) if temperature else 0
    return Prompt(f"line-{record.line}", record, spec.max_new_tokens, temperature, int(seed))


class Writer(Protocol):
    @property
    def identity(self) -> dict[str, Any]:
        """With a `name` for people."""

    def answer(self, prompts: Sequence[Prompt], replies: Replies) -> list[Answer]: ...


@dataclass(frozen=True)
class ServerWriter:
    client: ServerClient
    job: str
    """What stands behind a server changes without notice, so its answers serve only this job."""

    @property
    def identity(self) -> dict[str, Any]:
        return self.client.identity

    def answer(self, prompts: Sequence[Prompt], replies: Replies) -> list[Answer]:
        bodies = [
            {
                "messages": each.record.prompt,
                "tools": each.record.tools,
                "max_tokens": each.max_new_tokens,
                "temperature": each.temperature,
                "seed": each.seed if each.temperature else None,
            }
            for each in prompts
        ]

        def write(index: int, call: Callable[[dict[str, Any]], Any]) -> dict[str, Any]:
            completion = call(bodies[index])
            if "message" not in (choice := completion["choices"][0]):
                raise Unusable("The reply holds no message.")
            tokens = (completion.get("usage") or {}).get("completion_tokens")
            return asdict(Answer(reply_text(choice).strip(), tokens, choice.get("finish_reason") == "length"))

        found = self.client.ask("generating", bodies, write, replies, failure_share=0, scope=self.job)
        return [Answer(**reply.value) for reply in found]


@dataclass(frozen=True)
class FileWriter:
    identity: dict[str, Any]
    answers: Sequence[StoredAnswer]
    field: str

    def answer(self, prompts: Sequence[Prompt], replies: Replies) -> list[Answer]:
        by_id = {each.id: each.turns for each in self.answers}
        by_text = {each.prompt.strip(): each.turns for each in self.answers if each.prompt}
        spoken = ([message for message in each.record.prompt if message["role"] != "system"] for each in prompts)
        found = [
            (by_id.get(prompt.id) or by_text.get(conversation_text(turns).strip(), []))[prompt.turn :]
            for prompt, turns in zip(prompts, spoken, strict=True)
        ]
        if missing := [prompt for prompt, turns in zip(prompts, found, strict=True) if not turns]:
            raise InvalidSpecError(
                f"The answers lack {len(missing)} of the {len(prompts)} prompts, such as {missing[0].id}: "
                f"{missing[0].record.prompt[-1]['content']!r:.120}. A score on the rest would look like one on all.",
                field=self.field,
            )
        return [Answer(turns[0]) for turns in found]
