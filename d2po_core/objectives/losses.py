"""Every objective's loss, as a pure function of one example's token log-probabilities.

With d_t the policy's log-probability of token t minus the reference's (or the policy's alone where there is no
reference), a response's reward is β · Σ_t w_t · d_t. `weights.py` has w_t: γ^t for D2PO, 1 / length for IPO, SimPO and
ORPO, and otherwise 1.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from d2po_core.data.example import Example
from d2po_core.objectives.weights import token_weights
from d2po_core.specs.objectives import (
    IPO,
    KTO,
    ORPO,
    RDPO,
    SFT,
    Logistic,
    Objective,
    Pairwise,
    PlackettLuce,
    SamPO,
    SimPO,
    nll_weight,
)

_HIGHEST_MEAN_LOGP = -1e-7
"""At a probability of 1 the odds are infinite."""


@dataclass(frozen=True)
class Update:
    """What a loss needs to know of the update that its example is in. It never depends on how that is packed."""

    chosen_tokens: float = 1
    """The mean over its examples."""
    kl_baseline: float = 0
    """KTO's z."""
    seed: tuple[int, ...] = (0,)


@dataclass(frozen=True)
class Response:
    logps: Tensor
    ratios: Tensor
    """d_t."""
    reward: Tensor
    rank: int


def example_loss(
    objective: Objective, example: Example, policy: list[Tensor], reference: list[Tensor] | None, update: Update
) -> tuple[Tensor, list[float]]:
    """The loss, and each response's reward. `example` is uncut; the scores may stop where its weights have ended."""
    responses = _responses(objective, example, policy, reference)
    loss = torch.zeros((), dtype=torch.float64)
    if isinstance(objective, Pairwise):
        random = np.random.default_rng(update.seed) if isinstance(objective, SamPO) else None
        pairs = [(better, worse) for better, worse in combinations(responses, 2) if better.rank < worse.rank]
        loss = torch.stack([_pair_loss(objective, *pair, random) for pair in pairs]).mean()
    elif isinstance(objective, KTO):
        loss = torch.stack([kto(objective, response, update.kl_baseline) for response in responses]).mean()
    elif isinstance(objective, PlackettLuce):
        loss = plackett_luce(objective, responses)
    if weight := nll_weight(objective):
        likelihood = sum(response.logps.sum() for response in responses if response.rank == 0)
        loss = loss - weight * likelihood / (update.chosen_tokens or 1)
    return loss, [response.reward.item() for response in responses]


def _responses(
    objective: Objective, example: Example, policy: list[Tensor], reference: list[Tensor] | None
) -> list[Response]:
    beta, responses = 1 if isinstance(objective, SFT) else objective.beta, []
    for number, weights in enumerate(token_weights(objective, example)):
        logps = policy[number].double()
        ratios = logps if reference is None else logps - reference[number]
        reward = beta * torch.from_numpy(weights[: len(ratios)]) @ ratios
        responses.append(Response(logps, ratios, reward, example.ranks[number]))
    return responses


def _pair_loss(objective: Pairwise, chosen: Response, rejected: Response, random: np.random.Generator | None) -> Tensor:
    margin = chosen.reward - rejected.reward
    match objective:
        case IPO():
            return (margin / objective.beta - 1 / (2 * objective.beta)) ** 2
        case ORPO():
            return orpo(objective, chosen.logps.mean(), rejected.logps.mean())
        case SimPO():
            margin = margin - objective.beta * objective.margin_ratio
        case RDPO():
            margin = margin + objective.alpha * (len(chosen.logps) - len(rejected.logps))
        case SamPO() if random:
            margin = objective.beta * sampled_margin(chosen.ratios, rejected.ratios, random)
    assert isinstance(objective, Logistic)
    flipped = objective.label_smoothing
    return -(1 - flipped) * logsigmoid(margin) - flipped * logsigmoid(-margin)


def sampled_margin(chosen: Tensor, rejected: Tensor, random: np.random.Generator) -> Tensor:
    """SamPO's. One draw serves policy and reference, as in its paper's formula; its code draws twice."""
    count = min(len(chosen), len(rejected))
    kept = [ratios[torch.from_numpy(random.permutation(len(ratios))[:count])] for ratios in (chosen, rejected)]
    return kept[0].sum() - kept[1].sum()


def orpo(objective: ORPO, chosen_mean: Tensor, rejected_mean: Tensor) -> Tensor:
    """The likelihood term covers the response alone, as in LLaMA-Factory and the D2PO paper. TRL adds the prompt."""

    def log_odds(mean: Tensor) -> Tensor:
        return mean - torch.log(-torch.expm1(mean.clamp(max=_HIGHEST_MEAN_LOGP)))

    return -chosen_mean - objective.beta * logsigmoid(log_odds(chosen_mean) - log_odds(rejected_mean))


def kto(objective: KTO, response: Response, kl_baseline: float) -> Tensor:
    gain = response.reward - objective.beta * kl_baseline
    if response.rank == 0:
        return objective.desirable_weight * torch.sigmoid(-gain)
    return objective.undesirable_weight * torch.sigmoid(gain)


def plackett_luce(objective: PlackettLuce, responses: list[Response]) -> Tensor:
    """Each of the top m must win among itself and those ranked below it. Tied responses do not compete."""
    terms = []
    for response in responses:
        if sum(other.rank < response.rank for other in responses) < (objective.top_m or len(responses)):
            rivals = [other.reward for other in responses if other.rank > response.rank]
            terms.append(-torch.stack([response.reward, *rivals]).log_softmax(0)[0])
    return torch.stack(terms).sum()
