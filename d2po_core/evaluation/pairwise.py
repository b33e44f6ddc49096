"""Has a judge compare two models' answers in both orders, and tests whether that judge can be believed."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any

from d2po_core.data.records import Record
from d2po_core.errors import EvaluationFailedError, Interrupted
from d2po_core.evaluation.judges import AGREEMENT_TESTS, Judge, Question, Verdict, message_text
from d2po_core.evaluation.statistics import summarise
from d2po_core.host import Reporter

if TYPE_CHECKING:
    from d2po_core.evaluation.generation import Answer

_FIRST_WINS = {"first": 1.0, "tie": 0.5, "second": 0.0}
_GIVE_UP_AFTER = 16
"""Failures, if no verdict has succeeded."""


@dataclass(frozen=True)
class Contest:
    """A question asked in both orders. Scores are those of the answer that the question names first."""

    as_asked: Verdict
    swapped: Verdict

    @property
    def scores(self) -> tuple[float, float] | None:
        if self.as_asked.winner is None or self.swapped.winner is None:
            return None  # one order alone would carry the judge's liking for a position
        return _FIRST_WINS[self.as_asked.winner], 1 - _FIRST_WINS[self.swapped.winner]


def judge_answers(
    judge: Judge,
    prompts: Sequence[Record],
    trained: Sequence["Answer"],
    base: Sequence["Answer"],
    labelled: Sequence[Record],
    reporter: Reporter,
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The result, and one row a prompt. `labelled` are pairs whose better answer is known."""
    differing = [index for index in range(len(prompts)) if trained[index].text != base[index].text]
    questions = [Question(prompts[index].prompt, trained[index].text, base[index].text) for index in differing]
    questions += [Question(pair.prompt, *map(message_text, pair.responses)) for pair in labelled]
    asked = _ask_both_ways(judge, questions, reporter)
    contests = dict(zip(differing, asked, strict=False))
    verdicts = [verdict for contest in asked for verdict in (contest.as_asked, contest.swapped)]
    failures = [verdict for verdict in verdicts if verdict.winner is None]
    judged = [contest.scores for contest in contests.values() if contest.scores]
    if differing and not judged:
        raise EvaluationFailedError(f"The judge gave no usable pair of verdicts. {failures[0].reason:.400}")

    rows = [_row(*row, contests.get(index)) for index, row in enumerate(zip(prompts, trained, base, strict=True))]
    wins = summarise([row["score"] for row in rows if row["score"] is not None])
    assert wins is not None
    result = {
        "win_rate": 100 * wins["rate"],
        "win_rate_interval": [100 * end for end in wins["interval"]],
        "prompts": len(prompts),
        "scored_prompts": wins["count"],
        "identical_answers": len(prompts) - len(differing),
        "verdicts": len(verdicts),
        "failed_verdicts": len(failures),
        "lengths": {"trained": _lengths(trained), "base": _lengths(base)},
        "order_agreement": summarise([float(one == other) for one, other in judged]),
        "label_agreement": summarise([fmean(each.scores) for each in asked[len(differing) :] if each.scores]),
    }
    doubts = _doubts(result)
    tested = result["order_agreement"] or result["label_agreement"]
    result["judge_better_than_chance"] = not doubts if tested else None
    result["warnings"] = _warnings(result, doubts, failures)
    return result, rows


def _ask_both_ways(judge: Judge, questions: list[Question], reporter: Reporter) -> list[Contest]:
    orders = [order for each in questions for order in (each, Question(each.conversation, each.second, each.first))]
    verdicts: list[Verdict] = []
    for verdict in judge.compare(orders):
        verdicts.append(verdict)
        reporter.progress("judging", len(verdicts), len(orders))
        if reporter.stop_requested():
            raise Interrupted
        if len(verdicts) == _GIVE_UP_AFTER and not any(each.winner for each in verdicts):
            raise EvaluationFailedError(
                f"The judge's first {_GIVE_UP_AFTER} verdicts all failed. {verdict.reason:.400}"
            )
    return [Contest(*pair) for pair in zip(verdicts[::2], verdicts[1::2], strict=True)]


def _row(record: Record, trained: "Answer", base: "Answer", contest: Contest | None) -> dict[str, Any]:
    return {
        "prompt": record.prompt,
        "trained": trained.text,
        "base": base.text,
        "score": 0.5 if contest is None else fmean(contest.scores) if contest.scores else None,
        "trained_first": contest and asdict(contest.as_asked),
        "base_first": contest and asdict(contest.swapped),
    }


def _lengths(answers: Sequence["Answer"]) -> dict[str, float]:
    return {
        "mean_tokens": fmean(answer.tokens for answer in answers),
        "mean_characters": fmean(len(answer.text) for answer in answers),
        "cut_off": sum(answer.cut_off for answer in answers),
    }


def _doubts(result: dict[str, Any]) -> list[str]:
    """A coin scores one half on either test. The judge passes where its whole interval lies above that."""
    return [
        f"it agreed with {whom} {summary['rate']:.0%} of the time on {summary['count']} pairs"
        for name, whom in AGREEMENT_TESTS.items()
        if (summary := result[name]) and summary["interval"][0] <= 0.5
    ]


def _warnings(result: dict[str, Any], doubts: list[str], failures: list[Verdict]) -> list[str]:
    warnings = []
    if doubts:
        warnings.append(
            f"On this evidence the judge is no better than chance: {', and '.join(doubts)}. "
            "Do not rely on the win rate; use a stronger judge or more prompts."
        )
    if failures:
        warnings.append(f"{len(failures)} verdicts failed and their prompts were left out. {failures[0].reason:.200}")
    if result["identical_answers"] == result["prompts"]:
        warnings.append("The trained model gave the same answer as its base on every prompt.")
    return warnings
