"""What a judge is asked. Each form of verdict says how every kind of judge gives it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from string import ascii_uppercase
from typing import Any, Protocol

import numpy as np

from d2po_core.data.messages import said
from d2po_core.data.records import Message
from d2po_core.judging.replies import Replies
from d2po_core.judging.server_client import Call, Failed, Unusable, reply_text
from d2po_core.scoring import alpaca_eval, arena_hard, mt_bench

Template = Sequence[Sequence[str]]
"""Each turn's role and text, with placeholders in braces."""
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_LIST = re.compile(r"\[\[[A-Z](?: *[,>] *[A-Z])*\]\]")
_GO_ON = "Go on with your judgment, and end it with the label of your verdict."
_FUNCTION = "make_partial_leaderboard"
_RANKED = {"type": "object", "properties": {"model": {"type": "string"}, "rank": {"type": "number"}}}
_RANKING = {
    "name": _FUNCTION,
    "description": "Rank the models by their outputs. The best has rank 1.",
    "parameters": {
        "type": "object",
        "properties": {"ordered_models": {"type": "array", "items": _RANKED}},
        "required": ["ordered_models"],
    },
}


def fill(template: Template, **values: str) -> list[Message]:
    """In one pass over turns that are already split, so that no value is taken for a placeholder or a turn."""
    return [said(role, _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), text)) for role, text in template]


@dataclass(frozen=True)
class Verdict:
    value: Any
    """None if the judge failed, which is neither a tie nor a loss."""
    reply: str


@dataclass(frozen=True)
class Form:
    name: str
    options: dict[str, Any]
    """The benchmark's decoding settings for its judge."""
    from_server: Callable[["Ask", Call], Verdict]
    lead: str
    labels: Sequence[str]
    """A local model gives no reasons. Its verdict comes from how likely it finds each label after `lead`."""
    from_probabilities: Callable[[Sequence[float]], Any]
    from_scores: Callable[[Sequence[float]], Any] = list
    """From a reward model's, for the answers in the order shown."""


@dataclass(frozen=True)
class Ask:
    form: Form
    messages: list[Message]
    conversation: list[Message]
    answers: Sequence[str]
    """In the order shown."""

    def body(self, *more: Message) -> dict[str, Any]:
        return {"messages": [*self.messages, *more], **self.form.options}


class Judge(Protocol):
    @property
    def identity(self) -> dict[str, Any]:
        """With a `name` for people."""

    def decide(self, asks: Sequence[Ask], replies: Replies, failure_share: float) -> list[Verdict]: ...


def _required(value: Any, reply: str, *, cut_off: bool = False) -> Verdict:
    if cut_off or value is None:
        raise Unusable(f"The reply {'was cut off' if cut_off else 'has no verdict'}: {reply[-300:]!r}")
    return Verdict(value, reply.encode(errors="replace").decode())


def _is_cut_off(choice: dict[str, Any]) -> bool:
    return choice.get("finish_reason") == "length"


def _logprob(ask: Ask, call: Call) -> Verdict:
    choice = call(ask.body())["choices"][0]
    if not (choice.get("logprobs") or {}).get("content"):
        raise Failed(
            "The judge's server gives no log-probabilities, which this annotator needs. Set annotator to 'function'.",
            is_fatal=True,
        )
    return _required(alpaca_eval.read_logprobs(choice), reply_text(choice))


def _function(ask: Ask, call: Call) -> Verdict:
    choice = call(ask.body())["choices"][0]
    calls = choice["message"].get("tool_calls")
    arguments = calls[0]["function"]["arguments"] if calls else reply_text(choice)
    return _required(alpaca_eval.read_ranking(arguments), arguments, cut_off=_is_cut_off(choice))


def _five_labels(ask: Ask, call: Call) -> Verdict:
    choice = call(ask.body())["choices"][0]
    reply = reply_text(choice)
    if _is_cut_off(choice) or not arena_hard.find_labels(reply, ask.answers):
        choice = call(ask.body(said("assistant", reply), said("user", _GO_ON)))["choices"][0]
        reply = f"{reply}\n{reply_text(choice)}"
    return _required(arena_hard.read_verdict(reply, ask.answers), reply, cut_off=_is_cut_off(choice))


def _rating(ask: Ask, call: Call) -> Verdict:
    choice = call(ask.body())["choices"][0]
    reply = reply_text(choice)
    return _required(mt_bench.read_rating(reply, ask.answers), reply, cut_off=_is_cut_off(choice))


def _by_higher_score(first: Any, neither: Any, second: Any) -> Callable[[Sequence[float]], Any]:
    return lambda scores: first if scores[0] > scores[1] else second if scores[0] < scores[1] else neither


def _places(scores: Sequence[float], ranked: int) -> list[int | None]:
    return [ahead if (ahead := sum(other > own for other in scores)) < ranked else None for own in scores]


def ranking_form(answers: int, ranked: int) -> Form:
    """The verdict has each answer's place, or None below the top `ranked`."""
    letters = ascii_uppercase[:answers]

    def from_server(ask: Ask, call: Call) -> Verdict:
        choice = call(ask.body())["choices"][0]
        reply = reply_text(choice)
        # A list that an answer holds too may be one that the judge only quotes.
        lists = [match for match in _LIST.findall(reply) if not any(match in answer for answer in ask.answers)]
        named = re.findall("[A-Z]", lists[-1]) if lists else []
        is_whole = len(set(named)) == len(named) >= min(ranked, answers - 1) and set(named) <= set(letters)
        places = [named.index(letter) if letter in named[:ranked] else None for letter in letters]
        return _required(places if is_whole else None, reply, cut_off=_is_cut_off(choice))

    by_size = partial(_places, ranked=ranked)
    return Form(
        f"top_{ranked}_of_{answers}", FIVE_LABELS.options, from_server, "Ranking: [[", letters, by_size, by_size
    )


_PREFERENCES = _by_higher_score(1.0, alpaca_eval.DRAW, 2.0)
ANNOTATORS = {
    "logprob": Form(
        name="logprob",
        options={"max_tokens": 1, "temperature": 1, "logprobs": True, "top_logprobs": 5},
        from_server=_logprob,
        lead="",
        labels=("m", "M"),
        from_probabilities=lambda chances: 1 + chances[1],
        from_scores=_PREFERENCES,
    ),
    "function": Form(
        name="function",
        options={
            "max_tokens": 100,
            "temperature": 0,
            "tools": [{"type": "function", "function": _RANKING}],
            "tool_choice": {"type": "function", "function": {"name": _FUNCTION}},
        },
        from_server=_function,
        lead='{"ordered_models": [{"rank": 1, "model": "',
        labels=('m"', 'M"'),
        from_probabilities=lambda chances: 1.0 + int(np.argmax(chances)),
        from_scores=_PREFERENCES,
    ),
}
FIVE_LABELS = Form(
    name="five_labels",
    options={"max_tokens": 4096, "temperature": 0},
    from_server=_five_labels,
    lead="Verdict: [[",
    labels=[f"{label}]]" for label in arena_hard.VERDICTS],
    from_probabilities=lambda chances: list(arena_hard.VERDICTS)[int(np.argmax(chances))],
    from_scores=_by_higher_score("A>B", "A=B", "B>A"),
)
RATING = Form(
    name="rating",
    options={"max_tokens": 2048, "temperature": 0},
    from_server=_rating,
    lead="Rating: [[",
    labels=[f"{rating}]]" for rating in range(1, 11)],
    from_probabilities=lambda chances: 1.0 + int(np.argmax(chances)),
)
SCORE = replace(
    RATING,
    name="score",
    # The expected rating, since a local judge's likeliest one is the same for most answers.
    from_probabilities=lambda chances: float(np.dot(chances, range(1, 11))),
    from_scores=lambda scores: scores[0],
)
