"""A tournament among real models, before a real judge."""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from itertools import chain, islice
from typing import Any

import numpy as np

from d2po_core.data.records import Record
from d2po_core.evaluation.protocols import Contest, TwoGames, ask_about
from d2po_core.evaluation.sitting import Rows
from d2po_core.generation.writers import Writer, seeded_prompt
from d2po_core.judging.asks import Ask, Judge, Verdict
from d2po_core.judging.prompts import RUBRIC, TWO_GAMES, ask_for_ranking
from d2po_core.judging.replies import Replies
from d2po_core.ranking.ballots import first_answers_share, prompt_key
from d2po_core.ranking.evidence import Group, Places
from d2po_core.ranking.ratings import Ballot
from d2po_core.ranking.tournament import Request
from d2po_core.specs.tournaments import Tournament

_ORDERS = 2
_FAILURES_ALWAYS_ALLOWED = 2


@dataclass
class Entrant:
    writer: Writer
    writes_ahead: bool
    """A local model takes about as long for many answers as for few, so it writes up to the next power of two."""
    answers: list[str] = field(default_factory=list)


class JudgedArena:
    def __init__(
        self, spec: Tournament, entrants: list[Entrant], judge: Judge, records: Iterable[Record], replies: Replies
    ) -> None:
        self.spec, self.entrants, self.judge, self.replies = spec, entrants, judge, replies
        self._prompts = [seeded_prompt(each, spec, spec.temperature) for each in records]
        # A file may be sorted by topic, and a contest that stops early sees only the first prompts.
        random.Random(spec.seed).shuffle(self._prompts)
        self.ballots: list[Ballot] = []
        self.rows: Rows = []
        self.failures: list[Verdict] = []
        self.calls = 0

    @property
    def prompts(self) -> int:
        return len(self._prompts)

    def affordable(self) -> float:
        usage, calls = self.replies.store.usage(), float(self.spec.max_calls or math.inf)
        if self.spec.max_cost and usage.get("cost"):
            calls = min(calls, self.spec.max_cost * usage["calls"] / usage["cost"])
        return calls / _ORDERS

    def play(self, requests: Sequence[Request]) -> list[Places]:
        for number, entrant in enumerate(self.entrants):
            self._write(entrant, max((prompts.stop for group, prompts in requests if number in group), default=0))
        matches = [(group, index) for group, prompts in requests for index in prompts]
        asks = [self._asks(*match) for match in matches]
        verdicts = iter(self._decide(list(chain.from_iterable(asks))))
        places = (
            self._count(*match, list(islice(verdicts, len(own)))) for match, own in zip(matches, asks, strict=True)
        )
        return [np.array(list(islice(places, len(prompts)))) for _, prompts in requests]

    def _write(self, entrant: Entrant, needed: int) -> None:
        if needed > len(entrant.answers):
            until = 1 << (needed - 1).bit_length() if entrant.writes_ahead else needed
            written = entrant.writer.answer(self._prompts[len(entrant.answers) : until], self.replies)
            entrant.answers += [answer.text for answer in written]

    def _shown(self, group: Group, index: int) -> list[int]:
        """The first of the two orders. Reversing alone would leave the same models in the middle on every prompt."""
        return random.Random(index).sample(sorted(group), len(group)) if len(group) > 2 else sorted(group)

    def _asks(self, group: Group, index: int) -> list[Ask]:
        """None where all the answers are the same."""
        conversation = self._prompts[index].record.prompt
        answers = [self.entrants[model].answers[index] for model in self._shown(group, index)]
        if len(set(answers)) == 1:
            return []
        if len(group) == 2:
            protocol, contest = TwoGames(TWO_GAMES, self.spec.rubric or RUBRIC), Contest(conversation, *answers)
            return [ask_about(protocol, contest, is_first) for is_first in (True, False)]
        ranked = min(self.spec.top_m or len(group), len(group))
        return [ask_for_ranking(conversation, order, ranked, self.spec.rubric) for order in (answers, answers[::-1])]

    def _decide(self, asks: list[Ask]) -> list[Verdict]:
        if not asks:
            return []
        # The share that may fail is of the whole tournament's verdicts, not of each small batch.
        allowed = self.spec.max_failure_share * (self.calls + len(asks))
        allowed = max(allowed, _FAILURES_ALWAYS_ALLOWED * bool(allowed)) - len(self.failures)
        verdicts = self.judge.decide(asks, self.replies, max(0, allowed) / len(asks))
        self.calls += len(asks)
        self.failures += [verdict for verdict in verdicts if verdict.value is None]
        return verdicts

    def _count(self, group: Group, index: int, verdicts: list[Verdict]) -> Places:
        """A prompt counts only with both orders, since one alone would carry the judge's liking for a position."""
        shown, conversation = self._shown(group, index), self._prompts[index].record.prompt
        self.rows.append(
            {"id": self._prompts[index].id, "prompt": conversation, "verdicts": list(map(asdict, verdicts))}
            | {
                "shown": [
                    {"model": self.entrants[m].writer.identity["name"], "answer": self.entrants[m].answers[index]}
                    for m in shown
                ]
            }
        )
        if any(verdict.value is None for verdict in verdicts):
            return np.full((_ORDERS, len(group)), np.nan)
        first, second = [_as_places(verdict.value) for verdict in verdicts] or [[0] * len(group)] * _ORDERS
        orders = [[order[shown.index(model)] for model in group] for order in (first, second[::-1])]
        self.ballots += [Ballot(prompt_key(conversation), group, order, 1 / _ORDERS) for order in orders]
        return np.array([[np.inf if place is None else place for place in order] for order in orders], float)


def _as_places(verdict: Any) -> list[Any]:
    return verdict if isinstance(verdict, list) else [1 - (share := first_answers_share(verdict)), share]
