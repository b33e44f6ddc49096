"""Which run is best, on a measure in which neither γ nor β has a part, and whether the data can tell."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import Any

import numpy as np

from d2po_core.evaluation.sitting import Result, Rows
from d2po_core.scoring.statistics import Z, standard_error, wilson_interval
from d2po_core.specs.evaluation import BENCHMARKS, EVALUATIONS
from d2po_core.specs.sweeps import describe_settings

HELD_OUT = "held_out_accuracy"
_OVERLAP_FOR_PAIRING = 0.9


@dataclass(frozen=True)
class Score:
    value: float
    interval: list[float]
    by_prompt: dict[str, float]
    """In the value's units. Empty for the capability checks."""
    span: float = 100
    """From the worst that one prompt can score to the best."""
    setting: str = ""
    """Scores under different judges or baselines do not compare."""


@dataclass(frozen=True)
class RunScores:
    id: str
    settings: dict[str, Any]
    objective: dict[str, Any]
    scores: dict[str, Score]
    """By measure, the most telling first."""


def held_out_score(wins: dict[str, float]) -> Score:
    rate = fmean(wins.values())
    return Score(
        100 * rate, [100 * end for end in wilson_interval(rate, len(wins))], {p: 100 * w for p, w in wins.items()}
    )


def evaluation_score(result: Result, rows: Rows) -> tuple[str, Score] | None:
    benchmark = result["benchmark"]
    metric = EVALUATIONS[BENCHMARKS.index(benchmark)].metrics[0]
    if result.get(metric) is None or not result.get(f"{metric}_interval"):
        return None
    scale, span = (1, 9) if benchmark == "mt_bench" else (100, 100)
    by_prompt = defaultdict(list)
    for row in rows:
        if row["score"] is not None:
            by_prompt[row["id"]].append(scale * row["score"])
    setting = json.dumps([result.get(part) for part in ("judge", "baseline", "decoding", "rubric")], sort_keys=True)
    means = {prompt: fmean(scores) for prompt, scores in by_prompt.items()}
    return f"{benchmark}.{metric}", Score(result[metric], result[f"{metric}_interval"], means, span, setting)


def lead_interval(best: Score, other: Score, z: float) -> list[float]:
    """Of the difference. Runs differ far less on one prompt than prompts do, so it is paired where it can be."""
    lead, shared = best.value - other.value, best.by_prompt.keys() & other.by_prompt.keys()
    if shared and len(shared) >= _OVERLAP_FOR_PAIRING * max(len(best.by_prompt), len(other.by_prompt)):
        # One made-up prompt that goes each way keeps a handful of like results from looking certain.
        gaps = np.array(
            [best.span, -best.span, *(best.by_prompt[each] - other.by_prompt[each] for each in sorted(shared))]
        )
        lead, error = lead * len(shared) / len(gaps), standard_error(gaps) or 0
    else:
        error = math.hypot(best.value - best.interval[0], other.interval[1] - other.value) / Z
    return [lead - z * error, lead + z * error]


def compare(runs: Sequence[RunScores]) -> Result:
    """`order` has the ids of the runs that have the measure, the best first."""
    measures = dict.fromkeys(name for run in runs for name in run.scores if name != HELD_OUT)
    unlike = [name for name in measures if len({run.scores[name].setting for run in runs if name in run.scores}) > 1]
    warnings = [f"The runs' {name} had different judges or baselines, so it does not compare them." for name in unlike]
    measure = next((name for name in measures if name not in unlike), HELD_OUT)
    ranked = sorted((run for run in runs if measure in run.scores), key=lambda run: -run.scores[measure].value)
    result: Result = {"measure": measure, "order": [run.id for run in ranked], "winner": None, "warnings": warnings}
    if len(ranked) < 2:
        conclusion = "Fewer than two runs have held-out pairs or an evaluation, so nothing is compared."
        return result | {"top_runs": result["order"], "leads": {}, "conclusion": conclusion}
    best, *others = ranked
    z = NormalDist().inv_cdf(1 - 0.025 / len(others))  # Bonferroni, since the best is picked from them all
    leads = {run.id: lead_interval(best.scores[measure], run.scores[measure], z) for run in others}
    level = [run for run in others if leads[run.id][0] <= 0]
    conclusion = f"{describe_settings(best.settings)} is better than every other run on {measure}, with 95% confidence."
    if level:
        conclusion = (
            f"The data cannot tell the top {1 + len(level)} runs apart on {measure}. "
            f"{describe_settings(best.settings)} scored highest or joint highest."
        )
    top_runs = [run.id for run in (best, *level)]
    return result | {
        "winner": None if level else best.id,
        "top_runs": top_runs,
        "leads": leads,
        "conclusion": conclusion,
    }
