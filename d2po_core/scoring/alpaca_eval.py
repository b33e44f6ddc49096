"""AlpacaEval 2 (Dubois et al., "Length-Controlled AlpacaEval"). Preferences run from 1 (baseline) to 2 (model)."""

import json
import math
import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from d2po_core.scoring.statistics import Values, fit_logistic, resampled_interval, sigmoid, standard_error

DRAW = 1.5
_GAMED_WEIGHT = 0.1
_FENCED = re.compile(r"```json(.*?)```", re.DOTALL)
_PERCENT = (0, 100)


@dataclass(frozen=True)
class Annotation:
    instruction: str
    preference: float | None
    """None if the judge failed."""
    baseline_length: int
    length: int


@dataclass(frozen=True)
class Controls:
    """What the official length control needs beside a model's own annotations."""

    difficulty: Mapping[str, float]
    """By instruction. Upstream looks it up by row, which goes wrong where rows are missing or reordered."""
    gamed: Values
    """The baseline told to be concise or verbose. Columns: scaled length gap, difficulty, outcome."""


def shows_model_first(instruction: str) -> bool:
    """Upstream's own draw, so that each instruction is shown in the order of the leaderboard's runs."""
    return random.Random(f"is_switched_outputs{instruction}0").choices([False, True])[0]


def read_logprobs(choice: Mapping[str, Any]) -> float | None:
    """1 if the output shown first, `m`, surely wins, and 2 if `M` does."""
    try:
        top = {each["token"]: math.exp(each["logprob"]) for each in choice["logprobs"]["content"][0]["top_logprobs"]}
        return 2 - top.get("m", 0) / (top.get("m", 0) + top.get("M", 0))
    except (LookupError, TypeError, ArithmeticError):
        return None


def read_ranking(arguments: str) -> float | None:
    """The rank that the function call gives `m`."""
    fenced = _FENCED.search(arguments)
    try:
        ranked = json.loads(fenced[1] if fenced else arguments)["ordered_models"]
        rank = next(each["rank"] for each in ranked if each["model"] == "m")
    except (ValueError, LookupError, TypeError, StopIteration, RecursionError):
        return None
    return float(rank) if rank in (1, 2) else None


def score(annotations: Sequence[Annotation], controls: Controls | None) -> dict[str, Any]:
    """In percent, under the leaderboard's names. At least one annotation must have a preference."""
    outcomes = np.array([np.nan if each.preference is None else each.preference - 1 for each in annotations])
    judged, instructions = ~np.isnan(outcomes), [each.instruction for each in annotations]
    valid, targets = outcomes[judged], np.nan_to_num(outcomes)
    error = standard_error(valid)
    result = {
        "win_rate": 100 * valid.mean(),
        "win_rate_interval": resampled_interval(
            lambda drawn: 100 * np.average(valid, weights=drawn), range(len(valid)), _PERCENT
        ),
        "standard_error": error and 100 * error,
        "n_wins": int((valid > 0.5).sum()),
        "n_wins_base": int((valid < 0.5).sum()),
        "n_draws": int((valid == 0.5).sum()),
        "n_total": len(valid),
        "discrete_win_rate": 100 * np.where(valid == 0.5, 0.5, valid.round()).mean(),
        "avg_length": int(np.mean([each.length for each in annotations])),
    }
    gaps = np.array([each.baseline_length - each.length for each in annotations])
    if controls is None:
        return result | length_adjusted(targets[judged], gaps[judged], result["win_rate"])

    difficulty = [controls.difficulty[instruction] for instruction in instructions]
    own = np.column_stack([_scaled(gaps), difficulty, np.ones(len(gaps))])
    gamed = np.column_stack([np.tanh(controls.gamed[:, 0]), controls.gamed[:, 1], np.zeros(len(controls.gamed))])
    features, all_targets = np.vstack([own, gamed]), np.concatenate([targets, controls.gamed[:, 2]])

    def predictions(drawn: Values) -> Any:
        """At equal lengths. The fit is exact. Upstream's L1 penalty moves it by under 0.15 points."""
        weights = np.concatenate([drawn * judged, np.full(len(gamed), _GAMED_WEIGHT)])
        return 100 * sigmoid(own[:, 1:] @ fit_logistic(features, all_targets, weights)[1:])

    predicted = predictions(np.ones(len(own)))
    return result | {
        "length_controlled_winrate": predicted.mean(),
        "length_controlled_winrate_interval": resampled_interval(
            lambda drawn: np.average(predictions(drawn), weights=drawn), instructions, _PERCENT, rounds=200
        ),
        "lc_standard_error": standard_error(predicted),
        "warnings": _doubts(result["win_rate"], predicted.mean()),
    }


def length_adjusted(outcomes: Values, gaps: Any, win_rate: float) -> dict[str, Any]:
    """A control with no difficulty data and no gamed rows. It is another metric, and can lie far from theirs."""
    features = np.column_stack([_scaled(gaps), np.ones(len(gaps))])

    def rate(drawn: Values) -> float:
        return float(100 * sigmoid(fit_logistic(features, outcomes, drawn)[1]))

    adjusted = rate(np.ones(len(gaps)))
    return {
        "length_adjusted_win_rate": adjusted,
        "length_adjusted_win_rate_interval": resampled_interval(rate, range(len(gaps)), _PERCENT, rounds=200),
        "warnings": _doubts(win_rate, adjusted),
    }


def _scaled(gaps: Any) -> Any:
    spread = gaps.std(ddof=1) if len(gaps) > 1 else 0
    return np.tanh(gaps / spread) if spread else np.zeros(len(gaps))


def _doubts(raw: float, controlled: float) -> list[str]:
    if raw - max(10, raw / 4) <= controlled <= raw + max(10, (100 - raw) / 4):
        return []
    return [
        f"Controlling for length moves the win rate from {raw:.1f} to {controlled:.1f}. Where one side is nearly "
        "always the longer, the fit extrapolates: read both figures."
    ]
