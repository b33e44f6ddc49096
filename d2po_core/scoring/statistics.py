"""Fits and intervals."""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist, fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]
Z = NormalDist().inv_cdf(0.975)
_SLIGHT_PENALTY = 1e-7
"""Keeps a fit finite where a model never loses."""


def wilson_interval(rate: float, count: float) -> tuple[float, float]:
    """At 95%. For scores between 0 and 1 it errs wide, since none vary more than wins and losses do."""
    centre = rate + Z**2 / (2 * count)
    reach = Z * math.sqrt(rate * (1 - rate) / count + Z**2 / (4 * count**2))
    scale = 1 + Z**2 / count
    return max(0.0, (centre - reach) / scale), min(1.0, (centre + reach) / scale)


def summarise(scores: Sequence[float]) -> dict[str, Any] | None:
    if not scores:
        return None
    rate = fmean(scores)
    return {"rate": rate, "interval": list(wilson_interval(rate, len(scores))), "count": len(scores)}


def standard_error(values: Values) -> float | None:
    return float(values.std(ddof=1) / math.sqrt(len(values))) if len(values) > 1 else None


def resampled_interval(
    statistic: Callable[[Values], float], questions: Sequence[Any], scale: tuple[float, float], rounds: int = 1000
) -> list[float]:
    """At 95%, from drawing whole questions anew. `statistic` gets how often each row's question was drawn.

    Resampling cannot show an outcome that never occurred, so the interval is never narrower than the rule of three
    allows: up to 3 in n questions might have gone the other way. `scale` is the statistic's least and greatest value.
    """
    _, question_of = np.unique(np.array(questions, str), return_inverse=True)
    count, random = int(question_of.max()) + 1, np.random.default_rng(0)
    draws = (np.bincount(random.integers(count, size=count), minlength=count) for _ in range(rounds))
    low, high = np.nanpercentile([statistic(draw[question_of].astype(float)) for draw in draws], [2.5, 97.5])
    value, unseen = statistic(np.ones(len(question_of))), min(1, 3 / count)
    return [float(min(low, value + unseen * (scale[0] - value))), float(max(high, value + unseen * (scale[1] - value)))]


def sigmoid(logits: Any) -> Any:
    return np.exp(-np.logaddexp(0, -logits))


def fit_logistic(features: Values, targets: Values, weights: Values, penalty: float = _SLIGHT_PENALTY) -> Values:
    """Weighted logistic regression on soft targets, with no intercept and a penalty of `penalty` · ‖β‖² / 2."""

    def loss(beta: Values) -> float:
        logits = features @ beta
        return float(weights @ (np.logaddexp(0, logits) - targets * logits) + penalty * beta @ beta / 2)

    beta = np.zeros(features.shape[1])
    for _ in range(100):
        predicted, current = sigmoid(features @ beta), loss(beta)
        gradient = features.T @ (weights * (predicted - targets)) + penalty * beta
        curvature = (features.T * (weights * predicted * (1 - predicted))) @ features + penalty * np.eye(len(beta))
        step = np.linalg.solve(curvature, gradient)
        if gradient @ step < 1e-10:
            break
        while loss(beta - step) > current and gradient @ step > 1e-10:
            step /= 2
        beta = beta - step
    return beta
