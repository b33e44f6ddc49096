"""A user's own prompts, with judge prompts of our own, and a test of whether that judge can be believed."""

from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from d2po_core.data.messages import message_text
from d2po_core.data.prompts import DistinctPrompts
from d2po_core.data.records import read_records
from d2po_core.evaluation.protocols import Contest, OneOrder, Pairwise, TwoGames, answer_both, judge_contests
from d2po_core.evaluation.sitting import Result, Rows, Sitting
from d2po_core.generation.writers import seeded_prompt
from d2po_core.judging.asks import ANNOTATORS
from d2po_core.judging.prompts import ONE_ORDER, RUBRIC, TWO_GAMES
from d2po_core.scoring.agreement import AGREEMENT_TESTS
from d2po_core.scoring.alpaca_eval import length_adjusted
from d2po_core.scoring.statistics import summarise, wilson_interval
from d2po_core.specs.evaluation import Custom


def run_custom(sitting: Sitting, spec: Custom, path: Path) -> tuple[Result, Rows]:
    rubric = spec.rubric or RUBRIC
    protocol: Pairwise = TwoGames(TWO_GAMES, rubric)
    if spec.protocol == "alpaca_eval":
        protocol = OneOrder(ANNOTATORS[spec.annotator], ONE_ORDER[spec.annotator], rubric)
    distinct = DistinctPrompts.of(path)
    prompts = [seeded_prompt(each, spec, spec.temperature) for each in distinct.sample(spec.max_prompts)]
    contests, result = answer_both(sitting, prompts)
    pairs = islice(
        (row.best_and_worst() for row in read_records(path) if len(row.responses) > 1), spec.calibration_pairs
    )
    labelled = [Contest(pair.prompt, *map(message_text, pair.responses)) for pair in pairs]

    judged = judge_contests(sitting, protocol, contests + labelled)
    for row in judged:
        if any(verdict["value"] is None for verdict in row["verdicts"]):
            row["score"] = None  # one order alone would carry the judge's liking for a position
    rows: Rows = [{"id": prompt.id, "category": "custom"} | row for prompt, row in zip(prompts, judged, strict=False)]
    sitting.require_scores(rows)
    scored = [row for row in rows if row["score"] is not None]
    outcomes, weights = np.array([battle for row in scored for battle in protocol.battles(row["verdicts"])]).T
    rate = float(np.average(outcomes, weights=weights))
    gaps = np.array([len(row["baseline"]) - len(row["answer"]) for row in scored])
    result |= length_adjusted(np.array([row["score"] for row in scored]), gaps, 100 * rate) | {
        "win_rate": 100 * rate,
        "win_rate_interval": [100 * end for end in wilson_interval(rate, len(scored))],
        "scored_prompts": len(scored),
        "protocol": spec.protocol,
        "rubric": rubric,
        "prompt_set": distinct.key,
    }
    result |= _test_judge(sitting, protocol, scored, judged[len(rows) :])
    sitting.departures[:] = ["the prompts are your own"]
    result = sitting.conclude(result, protocol.form, protocol.template, official_judges=())
    protocol.export(sitting, rows, result)
    return result, rows


def _test_judge(sitting: Sitting, protocol: Pairwise, scored: Rows, labelled: Rows) -> dict[str, Any]:
    """A coin scores one half on either test. The judge passes where its whole interval lies above that."""
    games = [protocol.battles(row["verdicts"]) for row in scored if row["answer"] != row["baseline"]]
    tests = {
        "order_agreement": summarise([float(both[0][0] == both[1][0]) for both in games if len(both) == 2]),
        "label_agreement": summarise([row["score"] for row in labelled if row["score"] is not None]),
    }
    doubts = [
        f"it agreed with {whom} {summary['rate']:.0%} of the time on {summary['count']} pairs"
        for name, whom in AGREEMENT_TESTS.items()
        if (summary := tests[name]) and summary["interval"][0] <= 0.5
    ]
    if doubts:
        sitting.warnings.append(
            f"The judge is not shown to be better than chance: {', and '.join(doubts)}. "
            "Do not rely on the win rate; use a stronger judge or more prompts."
        )
    return tests | {"judge_better_than_chance": not doubts if any(tests.values()) else None}
