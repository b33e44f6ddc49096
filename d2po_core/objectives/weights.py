"""Each token's weight in its response's reward, and how many tokens therefore need computing.

The decay shapes are those of table 4 in Shao et al., "Earlier Tokens Contribute More".
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from d2po_core.data.example import Example
from d2po_core.specs.objectives import IPO, ORPO, SFT, Decay, Objective, SimPO, nll_weight

Weights = NDArray[np.float64]
NEGLIGIBLE_WEIGHT = 0.01
LARGEST_WEIGHT = 1e12
"""Where growth at γ > 1 stops. The gradient's squared norm must still fit in fp32."""


class Reach(NamedTuple):
    """What the decay leaves of one response."""

    needed: int
    is_faint: bool
    """No token has weight to speak of, once the response differs from its siblings."""
    misses_ending: bool


def grows(objective: Objective) -> bool:
    return isinstance(objective, Decay) and objective.decay == "exponential" and objective.gamma > 1


def last_growing_position(decay: Decay) -> int:
    return int(math.log(LARGEST_WEIGHT) / math.log(decay.gamma))


def token_weights(objective: Objective, example: Example) -> list[Weights]:
    """w_t for each response. The example must be uncut, since some shapes depend on the length."""
    if isinstance(objective, Decay):
        first = _first_position(objective, example)
        return [_shape(objective, first, first + length) for length in example.lengths]
    if isinstance(objective, SFT):
        return [np.full(n, float(rank == 0)) for n, rank in zip(example.lengths, example.ranks, strict=True)]
    averages = isinstance(objective, IPO | ORPO | SimPO)
    return [np.full(length, 1 / length if averages else 1.0) for length in example.lengths]


def reaches(objective: Objective, example: Example) -> list[Reach]:
    responses = zip(example.lengths, example.ranks, strict=True)
    if not isinstance(objective, Decay):
        return [Reach(0 if rank and isinstance(objective, SFT) else n, False, False) for n, rank in responses]
    first, whole_chosen = _first_position(objective, example), nll_weight(objective) > 0
    return [
        Reach(length, False, False) if whole_chosen and rank == 0 else _reach(objective, first, length, opening)
        for (length, rank), opening in zip(responses, example.openings(), strict=True)
    ]


def needed_lengths(objective: Objective, example: Example) -> list[int]:
    return [reach.needed for reach in reaches(objective, example)]


def _first_position(decay: Decay, example: Example) -> int:
    return len(example.prompt) if decay.origin == "prompt" else 0


def _shape(decay: Decay, first: int, end: int) -> Weights:
    """The weights of positions `first` to `end`, of a sequence that ends there."""
    t, horizon = np.arange(first, end, dtype=np.float64), round(decay.gamma * end, 9)
    match decay.decay:
        case "exponential":
            return decay.gamma ** (t.clip(max=last_growing_position(decay)) if decay.gamma > 1 else t)
        case "head":
            return (t <= horizon).astype(np.float64)
        case "linear":
            return (1 - t / max(horizon, 1e-9)).clip(min=0)
        case "power_law":  # the paper sums from t = 0, where 1 / t^γ is undefined
            return (t + 1) ** -decay.gamma


@lru_cache(maxsize=2**16)
def _reach(decay: Decay, first: int, length: int, opening: int) -> Reach:
    """The tail's share is counted from `opening` on, since what siblings share cancels in their margin."""
    weights = _shape(decay, first, first + length)
    differing, tolerance = weights[opening:], decay.tail_tolerance
    is_faint = not (differing >= NEGLIGIBLE_WEIGHT).any()
    if decay.decay == "exponential":
        differing = _shape(decay, 0, len(differing))  # the same shares, without underflow
    tails = differing[::-1].cumsum()[::-1]
    # By its share alone, the end of a short response would go while its tokens still weigh a tenth of the first.
    matters = (tails > tolerance * differing.sum()) | (differing > tolerance * differing[:1])
    needed = max(1, opening + int(matters.sum()))
    return Reach(needed, is_faint, needed < length or bool(weights[-1] < NEGLIGIBLE_WEIGHT * weights.max()))
