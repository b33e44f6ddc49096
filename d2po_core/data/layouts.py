"""Recognises a row's layout by its columns, and reads its candidates."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache, partial
from statistics import fmean
from typing import Any

from d2po_core.data.candidates import Candidates
from d2po_core.data.faults import MalformedRow, SkippedRow
from d2po_core.data.messages import is_transcript, said, transcript_turns
from d2po_core.data.records import Form, Message
from d2po_core.data.row import PROMPT_COLUMNS, Row, mapped_columns
from d2po_core.data.values import column_name, flag, number, parsed, text
from d2po_core.specs import Reading

Reader = Callable[[Row], Candidates]
_RATING_COLUMNS = ("score_{}", "{}_score", "{}_rating", "{}_avg_rating")
_STRING_PAIR_LAYOUTS = {"instruction": "alpaca", "question": "orca", "input": "argilla", "conversations": "sharegpt"}
_WORD_START = re.compile(r"\s+\S*\Z")


def _pair(layout: str, sides: list[list[Message]], margin: float = 1, form: Form = "chat") -> Candidates:
    """`margin` is how much better the first side is."""
    return Candidates(layout, sides, [margin, 0], form)


def _named(row: Row, *names: str) -> list[list[Message]]:
    return row.conversations({name: row[name] for name in names})


def _margin(row: Row) -> float:
    """Ratings beside a pair can show that it is a tie, or that its label is doubtful."""
    if str(row.get("status")).strip().lower() == "tie":
        return 0
    for pattern in _RATING_COLUMNS:
        if pattern.format("chosen") in row:
            chosen, rejected = (row.number(pattern.format(side)) for side in ("chosen", "rejected"))
            if chosen is not None and rejected is not None:
                if chosen < rejected:
                    raise SkippedRow("rejected_rated_higher")
                return chosen - rejected
    return 1


def _form(row: Row, *answers: str) -> Form:
    """Plain strings under TRL's names may be raw text, as they are to TRL, or chat turns."""
    plain = row.prompt_column == "prompt" and all(isinstance(row[name], str) for name in ("prompt", *answers))
    chat = any(row.get(name) for name in ("system", "history", "tools", "chat_template_kwargs"))
    return "either" if plain and not chat and row.prompt() == [said("user", row["prompt"])] else "chat"


def _chosen_and_rejected(row: Row) -> Candidates:
    strings = isinstance(row["chosen"], str) and isinstance(row["rejected"], str)
    if is_transcript(row["chosen"]) and is_transcript(row["rejected"]):
        return _pair("hh_rlhf", [transcript_turns(row[side]) for side in ("chosen", "rejected")], _margin(row))
    if strings and not row.prompt_column:
        return _pair("trl_implicit", _split_common_opening(row), _margin(row), "raw")
    column = row.prompt_column or ""
    if strings and isinstance(row[column], str):
        layout = _STRING_PAIR_LAYOUTS.get(column, "trl_standard")
    else:
        layout = "sharegpt" if column == "conversations" else "trl_conversational"
    return _pair(layout, _named(row, "chosen", "rejected"), _margin(row), _form(row, "chosen", "rejected"))


def _split_common_opening(row: Row) -> list[list[Message]]:
    """Between words, so that neither response starts inside one. Scripts without spaces split where they differ."""
    texts = [row["chosen"], row["rejected"]]
    if texts[0] == texts[1]:
        raise SkippedRow("identical_responses")
    if not all(map(str.strip, texts)):
        raise SkippedRow("empty_response")
    prompt = os.path.commonprefix(texts)  # noqa: RUF071 (characters are what is wanted)
    if not all(each[len(prompt) :][:1].isspace() or each == prompt for each in texts):
        tail = prompt[-256:]
        word = _WORD_START.search(tail)
        prompt = prompt.removesuffix(word[0]) if word else "" if prompt.isascii() else prompt
    if not prompt.strip():
        raise MalformedRow(
            f"'chosen' and 'rejected' share no opening, and no field is the prompt; the row has {list(row)[:10]}. "
            "Name the prompt's field with `fields`"
        )
    return [[said("user", prompt), said("assistant", each[len(prompt) :])] for each in texts]


def _openai(row: Row) -> Candidates:
    request = parsed(row["input"], "input", dict)
    row.update(prompt=request.get("messages") or [], tools=request.get("tools"))
    return _pair("openai", _named(row, "preferred_output", "non_preferred_output"))


def _argilla(row: Row) -> Candidates:
    return _pair("argilla", _named(row, "chosen_response", "rejected_response"), _margin(row))


def _helpsteer_pair(first: str, second: str, preference: str, row: Row) -> Candidates:
    """A negative preference favours the first."""
    if (strength := row.number(preference)) is None:
        raise SkippedRow("unrated")
    return _pair("helpsteer_preference", _named(row, first, second), -strength)


def _arena(row: Row) -> Candidates:
    winner = column_name(text(row["winner"], "winner"))
    if winner not in ("model_a", "model_b") and not winner.startswith(("tie", "both_bad")):
        raise MalformedRow(f"'winner' is {row['winner']!r:.40}; expected model_a, model_b or tie")
    sides = [row.turns(row[name], name) for name in ("conversation_a", "conversation_b")]
    return _pair("arena", sides, (winner == "model_a") - (winner == "model_b"))


def _arena_55k(row: Row) -> Candidates:
    questions, sides = row.listed("prompt"), []
    for name in ("response_a", "response_b"):
        if len(answers := row.listed(name)) != len(questions):
            raise MalformedRow(f"'{name}' must have one answer for each turn of 'prompt'")
        turns = [turn for asked, answer in zip(questions, answers, strict=True) for turn in (asked, answer)]
        sides.append([said(("user", "assistant")[i % 2], text(turn or "", name)) for i, turn in enumerate(turns)])
    first, second = (flag(row[name], name) for name in ("winner_model_a", "winner_model_b"))
    return _pair("arena_55k", sides, first - second)


def _list(layout: str, row: Row, name: str, answers: list[Any], scores: Iterable[float | None]) -> Candidates:
    named = {f"{name}[{place}]": "" if answer is None else answer for place, answer in enumerate(answers)}
    return Candidates(layout, row.conversations(named), list(scores))


def _rated(layout: str, answers: str, ratings: str, row: Row, sign: int = 1) -> Candidates:
    texts, scores = row.listed(answers), [number(each, ratings) for each in row.listed(ratings)]
    if len(texts) != len(scores):
        raise MalformedRow(f"'{answers}' has {len(texts)} items and '{ratings}' has {len(scores)}")
    return _list(layout, row, answers, texts, (score and sign * score for score in scores))


def _ordered(layout: str, name: str, row: Row) -> Candidates:
    """The best first."""
    answers = row.listed(name)
    return _list(layout, row, name, answers, range(0, -len(answers), -1))


def _objects(row: Row, name: str) -> list[dict[str, Any]]:
    if not all(isinstance(item, dict) for item in row.listed(name)):
        raise MalformedRow(f"'{name}' must be a list of objects")
    return row.listed(name)


def _ranked(layout: str, name: str, answer: str, row: Row) -> Candidates:
    """The lowest rank is the best."""
    items = _objects(row, name)
    ranks = [number(item.get("rank"), f"{name}.rank") for item in items]
    return _list(layout, row, name, [item.get(answer) for item in items], (rank and -rank for rank in ranks))


def _mean_rating(ratings: Iterable[float | None]) -> float | None:
    given = [rating for rating in ratings if rating is not None]
    return fmean(given) if given else None


def _completions(row: Row) -> Candidates:
    items = _objects(row, "completions")
    if any("rank" in item for item in items):
        return _ranked("nemo", "completions", "completion", row)

    def score(item: dict[str, Any]) -> float | None:
        """Never `overall_score`, which early releases stored as 10 where it was 1."""
        aspects = parsed(item.get("annotations") or {}, "annotations", dict).values()
        mean = _mean_rating(number(parsed(each, "annotations", dict).get("Rating"), "Rating") for each in aspects)
        return number(item.get("fine-grained_score"), "fine-grained_score") if mean is None else mean

    return _list("ultrafeedback", row, "completions", [item.get("response") for item in items], map(score, items))


def _one_rated(layout: str, ratings: tuple[str, ...], row: Row) -> Candidates:
    return Candidates(layout, _named(row, "response"), [_mean_rating(map(row.number, ratings))], is_partial=True)


def _unpaired(name: str, label: str, row: Row) -> Candidates:
    if name in ("messages", "conversations") and row.prompt_column == name:
        conversations = [row.turns(parsed(row[name], name), name)]
    else:
        conversations = _named(row, name)
    return Candidates("unpaired", conversations, [0], _form(row, name), label=flag(row[label], label))


def _prompt_alone(row: Row) -> Candidates:
    """A conversation's last answer, if it has one, is left out."""
    prompt = row.prompt()
    prompt = prompt[:-1] if prompt and prompt[-1]["role"] == "assistant" else prompt
    return Candidates("prompts", [[*prompt, said("assistant", "")]], [], _form(row))


_LAYOUTS: dict[tuple[str, ...], Reader] = {
    # Rows with a whole list come first where `chosen` and `rejected` only repeat its ends.
    ("all_generated_responses", "all_rm_scores"): partial(
        _rated, "on_policy", "all_generated_responses", "all_rm_scores"
    ),
    ("chosen", "rejected"): _chosen_and_rejected,
    ("chosen_response", "rejected_response"): _argilla,
    ("input", "preferred_output", "non_preferred_output"): _openai,
    ("generations", "ratings"): partial(_rated, "distilabel", "generations", "ratings"),
    ("completions",): _completions,
    ("answers",): partial(_ranked, "nectar", "answers", "answer"),
    ("response_1", "response_2", "preference_strength"): partial(
        _helpsteer_pair, "response_1", "response_2", "preference_strength"
    ),
    ("response1", "response2", "overall_preference"): partial(
        _helpsteer_pair, "response1", "response2", "overall_preference"
    ),
    ("conversation_a", "conversation_b", "winner"): _arena,
    ("prompt", "response_a", "response_b", "winner_model_a", "winner_model_b"): _arena_55k,
    **{
        (name, label): partial(_unpaired, name, label)
        for name in ("completion", "response", "output", "messages", "conversations")
        for label in ("label", "kto_tag")
    },
    # HelpSteer's `verbosity` and `complexity` describe style, not quality.
    ("response", "helpfulness"): partial(_one_rated, "helpsteer", ("helpfulness", "correctness", "coherence")),
    ("response", "score"): partial(_one_rated, "rated_rows", ("score",)),
    ("responses", "scores"): partial(_rated, "rated_list", "responses", "scores"),
    ("responses", "ranks"): partial(_rated, "ranked_list", "responses", "ranks", sign=-1),
    ("responses",): partial(_ordered, "ranked_list", "responses"),
    ("instruction", "output"): partial(_ordered, "alpaca", "output"),
}


@lru_cache(maxsize=256)
def _reader(columns: frozenset[str], mapped: frozenset[str]) -> Reader | None:
    """A layout that the user mapped fields for wins over one that merely fits."""
    fitting = [needed for needed in _LAYOUTS if columns.issuperset(needed)]
    return _LAYOUTS[max(fitting, key=lambda needed: len(mapped.intersection(needed)))] if fitting else None


def is_header(cells: Collection[str], reading: Reading) -> bool:
    columns, renamed = set(map(column_name, cells)), mapped_columns(reading.fields)
    columns |= {
        ours for ours, path in renamed.items() if columns & {column_name(path), column_name(path.split(".")[0])}
    }
    if reading.prompts_only:
        return not columns.isdisjoint(PROMPT_COLUMNS)
    return len(cells) > 1 and _reader(frozenset(columns), frozenset(renamed)) is not None


def read_candidates(given: Any, reading: Reading) -> Candidates:
    """Raises MalformedRow or SkippedRow."""
    fields: Mapping[Any, str] = reading.fields
    row = Row(given, fields)
    if "prompt" in fields and "prompt" not in row:
        raise MalformedRow(f"'{fields['prompt']}' is missing; the row has {list(given)[:10]}")
    if not (reader := _prompt_alone if reading.prompts_only else _reader(frozenset(row), frozenset(fields))):
        half = next((side for side, other in (("chosen", "rejected"), ("rejected", "chosen")) if other in row), None)
        fault = f"'{fields.get(half, half)}' is missing" if half else "its fields make up no known layout"
        advice = (
            "" if half else ". Name them prompt, chosen and rejected, map them with `fields`, or set `prompts_only`"
        )
        raise MalformedRow(f"{fault}; the row has {list(given)[:10]}{advice}")
    return reader(row).with_context(row)
