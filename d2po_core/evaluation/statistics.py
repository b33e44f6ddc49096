"""Rates with their uncertainty."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import Any

_Z = NormalDist().inv_cdf(0.975)


def wilson_interval(rate: float, count: int) -> tuple[float, float]:
    """At 95%. For scores between 0 and 1 it errs wide, since none vary more than wins and losses do."""
    centre = rate + _Z**2 / (2 * count)
    reach = _Z * math.sqrt(rate * (1 - rate) / count + _Z**2 / (4 * count**2))
    scale = 1 + _Z**2 / count
    return max(0.0, (centre - reach) / scale), min(1.0, (centre + reach) / scale)


def summarise(scores: Sequence[float]) -> dict[str, Any] | None:
    if not scores:
        return None
    rate = fmean(scores)
    return {"rate": rate, "interval": list(wilson_interval(rate, len(scores))), "count": len(scores)}
