"""The D2PO objective (Shao et al., "Earlier Tokens Contribute More", equation 5). DPO is the case γ = 1."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import logsigmoid

from d2po_core.data.example import Example, shared_length
from d2po_core.specs import D2PO, Objective


def token_weights(objective: Objective, prompt_length: int, length: int) -> NDArray[np.float64]:
    """w_t for the first `length` tokens of a response."""
    if not isinstance(objective, D2PO):
        return np.ones(length)
    first = prompt_length if objective.origin == "prompt" else 0
    return objective.gamma ** np.arange(first, first + length, dtype=np.float64)


def needed_lengths(objective: Objective, example: Example) -> list[int]:
    """How many tokens of each response hold all but `tail_tolerance` of its weight.

    The share is counted from where the responses first differ, since a shared opening cancels in the margin.
    """
    if not isinstance(objective, D2PO) or objective.gamma == 1 or objective.tail_tolerance == 0:
        return example.lengths
    opening = shared_length(*example.responses)
    differing = np.array(example.lengths) - opening
    # The weight from token k on is γ^k − γ^n of a total of 1 − γ^n, whatever the origin.
    end = objective.gamma**differing
    kept = np.ceil(np.log(end + objective.tail_tolerance * (1 - end)) / np.log(objective.gamma))
    return [opening + int(count) for count in np.minimum(kept, differing)]


def rewards(objective: Objective, example: Example, policy: list[Tensor], reference: list[Tensor] | None) -> Tensor:
    """β · Σ_t w_t · d_t for each response, from its tokens' log-probabilities. Shape: (responses,)."""
    ratios = policy if reference is None else [own - other for own, other in zip(policy, reference, strict=True)]
    sums = []
    for ratio in ratios:
        weights = torch.from_numpy(token_weights(objective, len(example.prompt), len(ratio)))
        sums.append(weights @ ratio.double())
    return objective.beta * torch.stack(sums)


def pair_loss(chosen_reward: Tensor, rejected_reward: Tensor) -> Tensor:
    """−log σ(reward(chosen) − reward(rejected))."""
    return -logsigmoid(chosen_reward - rejected_reward)
