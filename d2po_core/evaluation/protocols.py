"""The two pairwise protocols: how a pair of answers is shown to the judge, and what its verdicts add up to."""

import csv
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from d2po_core.data.messages import conversation_text
from d2po_core.data.records import Message
from d2po_core.evaluation.sitting import Result, Rows, Sitting, describe_lengths
from d2po_core.generation.writers import Answer, Prompt
from d2po_core.judging.asks import FIVE_LABELS, Ask, Form, Template, fill
from d2po_core.scoring import alpaca_eval, arena_hard
from d2po_core.spreadsheets import inert

_LEADERBOARD = (
    *("win_rate", "standard_error", "n_wins", "n_wins_base", "n_draws", "n_total", "discrete_win_rate"),
    *("mode", "avg_length", "length_controlled_winrate", "lc_standard_error"),
)


@dataclass(frozen=True)
class Contest:
    conversation: list[Message]
    answer: str
    baseline: str

    @property
    def question(self) -> str:
        return conversation_text(self.conversation)


class Pairwise(Protocol):
    @property
    def form(self) -> Form: ...

    @property
    def template(self) -> Template: ...

    @property
    def tie(self) -> Any: ...

    def orders(self, contest: Contest) -> list[bool]:
        """For each verdict, whether the model's answer is shown first."""

    def messages(self, question: str, first: str, second: str) -> list[Message]: ...

    def battles(self, verdicts: Sequence[dict[str, Any]]) -> list[tuple[float, int]]:
        """The model's outcomes, from 0 to 1, with their weights."""

    def export(self, sitting: Sitting, rows: Rows, result: Result) -> None: ...


@dataclass(frozen=True)
class OneOrder:
    """AlpacaEval's."""

    form: Form
    template: Template
    rubric: str = ""
    tie = alpaca_eval.DRAW

    def orders(self, contest: Contest) -> list[bool]:
        return [alpaca_eval.shows_model_first(contest.question)]

    def messages(self, question: str, first: str, second: str) -> list[Message]:
        return fill(self.template, instruction=question, output_1=first, output_2=second, rubric=self.rubric)

    def battles(self, verdicts: Sequence[dict[str, Any]]) -> list[tuple[float, int]]:
        given = (each for each in verdicts if each["value"] is not None)
        return [(2 - each["value"] if each["model_shown_first"] else each["value"] - 1, 1) for each in given]

    def export(self, sitting: Sitting, rows: Rows, result: Result) -> None:
        model, baseline, judge = (result[side]["name"] for side in ("model", "baseline", "judge"))
        asked = [({"instruction": conversation_text(row["prompt"]), "dataset": row["category"]}, row) for row in rows]
        sitting.export(
            "model_outputs.json", (each | {"output": row["answer"], "generator": model} for each, row in asked)
        )
        annotations = (
            each
            | {"output_1": row["baseline"], "generator_1": baseline, "output_2": row["answer"], "generator_2": model}
            | {"annotator": f"{judge}_{self.form.name}", "raw_completion": row["verdicts"][0]["reply"]}
            | {"preference": None if row["score"] is None else 1 + row["score"]}
            for each, row in asked
        )
        sitting.export("annotations.json", annotations)
        with (sitting.exports / "leaderboard.csv").open("w", encoding="utf-8", newline="") as file:
            figures = map((result | {"mode": "community"}).get, _LEADERBOARD)
            csv.writer(file).writerows([["", *_LEADERBOARD], [inert(model), *figures]])


@dataclass(frozen=True)
class TwoGames:
    """Arena-Hard's."""

    template: Template
    rubric: str = ""
    form = FIVE_LABELS
    tie = "A=B"

    def orders(self, contest: Contest) -> list[bool]:
        return [False, True]

    def messages(self, question: str, first: str, second: str) -> list[Message]:
        return fill(self.template, question_1=question, answer_1=first, answer_2=second, rubric=self.rubric)

    def battles(self, verdicts: Sequence[dict[str, Any]]) -> list[tuple[float, int]]:
        return arena_hard.Games("", [verdict["value"] for verdict in verdicts]).battles()

    def export(self, sitting: Sitting, rows: Rows, result: Result) -> None:
        model, baseline, judge = (result[side]["name"] for side in ("model", "baseline", "judge"))
        answers = (
            {"uid": row["id"], "ans_id": row["id"], "model": model, "tstamp": time.time()}
            | {"messages": [*row["prompt"], {"role": "assistant", "content": {"answer": row["answer"]}}]}
            | ({"metadata": row["style"]} if "style" in row else {})
            for row in rows
        )
        sitting.export("model_answer.jsonl", answers)
        judgments = (
            {"uid": row["id"], "category": row["category"], "judge": judge, "model": model, "baseline": baseline}
            | {"games": [self._game(row, verdict) for verdict in row["verdicts"]]}
            for row in rows
        )
        sitting.export("model_judgment.jsonl", judgments)

    def _game(self, row: dict[str, Any], verdict: dict[str, Any]) -> dict[str, Any]:
        contest = Contest(row["prompt"], row["answer"], row["baseline"])
        prompt = ask_about(self, contest, verdict["model_shown_first"]).messages
        return {"score": verdict["value"], "judgment": {"answer": verdict["reply"]}, "prompt": prompt}


def ask_about(protocol: Pairwise, contest: Contest, model_first: bool) -> Ask:
    shown = (contest.answer, contest.baseline) if model_first else (contest.baseline, contest.answer)
    return Ask(protocol.form, protocol.messages(contest.question, *shown), contest.conversation, shown)


def judge_contests(sitting: Sitting, protocol: Pairwise, contests: Sequence[Contest]) -> Rows:
    """Identical answers tie without a call."""
    differing = (contest for contest in contests if contest.answer != contest.baseline)
    decided = iter(
        sitting.decide([ask_about(protocol, each, first) for each in differing for first in protocol.orders(each)])
    )
    rows = []
    for contest in contests:
        verdicts = []
        for first in protocol.orders(contest):
            verdict = next(decided) if contest.answer != contest.baseline else None
            value, reply = (verdict.value, verdict.reply) if verdict else (protocol.tie, "The answers are identical.")
            verdicts.append({"model_shown_first": first, "value": value, "reply": reply})
        battles = protocol.battles(verdicts)
        score = float(np.average([b[0] for b in battles], weights=[b[1] for b in battles])) if battles else None
        texts = {"prompt": contest.conversation, "answer": contest.answer, "baseline": contest.baseline}
        rows.append(texts | {"score": score, "verdicts": verdicts})
    return rows


def answer_both(
    sitting: Sitting, prompts: Sequence[Prompt], official: Sequence[str] = (), official_name: str = ""
) -> tuple[list[Contest], Result]:
    """`official` are the benchmark's own baseline answers."""
    answers = sitting.writer.answer(prompts, sitting.replies)
    baseline = sitting.baseline.answer(prompts, sitting.replies) if sitting.baseline else list(map(Answer, official))
    sitting.departs(sitting.baseline and official, f"the baseline is not {official_name}")
    contests = [
        Contest(list(p.record.prompt), a.text, b.text) for p, a, b in zip(prompts, answers, baseline, strict=True)
    ]
    if (identical := sum(each.answer == each.baseline for each in contests)) == len(contests):
        sitting.warnings.append("The model gave the same answer as its baseline on every prompt.")
    return contests, {
        "baseline": sitting.baseline.identity if sitting.baseline else {"name": official_name},
        "decoding": {"temperature": prompts[0].temperature, "max_new_tokens": prompts[0].max_new_tokens},
        "prompts": len(prompts),
        "identical_answers": identical,
        "lengths": {"model": describe_lengths(answers), "baseline": describe_lengths(baseline)},
    }
