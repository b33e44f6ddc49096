"""What the verdicts so far prove about each pair of models.

Under Plackett-Luce, i beats j with the chance σ(s_i − s_j). So a bound on that chance bounds the lead s_i − s_j, and
leads add up along any chain of models.

The bounds hold at every sample size at once. For samples x in [0, 1] with mean μ, any c in [0, 1] that is fixed before
its x, and 0 ≤ λ < 1, the product of exp(λ(x − μ) − ψ(λ)(x − c)²) with ψ(λ) = −ln(1 − λ) − λ is a supermartingale (the
empirical-Bernstein one of Howard, Ramdas, McAuliffe and Sekhon). So is a mixture over λ, and by Ville's inequality it
ever reaches 1/α with a chance of at most α.
"""

import math
from itertools import combinations

import numpy as np

from d2po_core.scoring.statistics import Values, fit_logistic

Group = tuple[int, ...]
Places = Values
"""By sample, order of showing and member of a group. Lower is better, infinite is unranked, and NaN has failed."""
_BETS = 0.9 / 2.0 ** np.arange(9)
_PSI = -np.log1p(-_BETS) - _BETS


def logit(chance: float) -> float:
    return math.inf if chance >= 1 else math.log(chance / (1 - chance))


def break_ranks(first: Places, second: Places) -> Values:
    """How the first fared against the second, for each prompt on which either was ranked. Its orders are averaged."""
    compared = np.isfinite(np.minimum(first, second))
    wins = ((first < second) + (first == second) / 2) * compared
    counts = compared.sum(axis=1)
    outcomes: Values = wins.sum(axis=1)[counts > 0] / counts[counts > 0]
    return outcomes


def radius(count: int, spread: float, alpha: float) -> float:
    """Of the mean of `count` samples, whose squared distances from their predictions add up to `spread`."""
    slopes, offsets = _BETS * count, -_PSI * spread - math.log(len(_BETS) / alpha)
    reach = float((-offsets / slopes).min())  # where the best single λ is enough
    for _ in range(2):  # Newton's steps on a convex function stay on the safe side
        terms = np.exp(slopes * reach + offsets)
        reach -= math.log(total := terms.sum()) * total / (terms @ slopes)
    return reach


class Evidence:
    def __init__(self, models: int, delta: float) -> None:
        # δ is split over every contest that could be played. Which ones are depends on answers that they then reuse.
        self._alpha = delta / (models * (models - 1))
        self.counts = np.zeros((models, models), int)
        self.wins = np.zeros((models, models))
        self.next_prompt = np.zeros((models, models), int)
        """A pair never gets the same prompt twice, since the same question is no new evidence."""
        self.most_lead = np.where(np.eye(models), 0, np.inf)
        """The most by which the row's model can be ahead of the column's, from their own contests."""
        self._spread = np.zeros((models, models))

    def add(self, group: Group, prompts: range, places: Places) -> None:
        for (a, i), (b, j) in combinations(sorted(enumerate(group), key=lambda member: member[1]), 2):
            self.next_prompt[i, j] = self.next_prompt[j, i] = prompts.stop
            if len(outcomes := break_ranks(places[..., a], places[..., b])):
                self._add_pair(i, j, outcomes)

    def _add_pair(self, i: int, j: int, outcomes: Values) -> None:
        before, won = int(self.counts[i, j]), self.wins[i, j]
        predictions = (0.5 + won + outcomes.cumsum() - outcomes) / np.arange(before + 1, before + 1 + len(outcomes))
        self._spread[i, j] += ((outcomes - predictions) ** 2).sum()
        self.counts[i, j] = self.counts[j, i] = count = before + len(outcomes)
        self.wins[i, j] += outcomes.sum()
        self.wins[j, i] = count - self.wins[i, j]
        reach = radius(count, self._spread[i, j], self._alpha)
        for pair in ((i, j), (j, i)):
            self.most_lead[pair] = logit(self.wins[pair] / count + reach)

    def chained_leads(self) -> Values:
        """`most_lead` by the tightest chain. A model that is then behind itself refutes Plackett-Luce."""
        leads = self.most_lead
        for via in range(len(leads)):
            leads = np.minimum(leads, leads[:, via, None] + leads[via])
        return leads

    def strengths(self) -> Values:
        """Estimates that are finite for every model, to order them by."""
        first, second = np.nonzero(np.triu(self.counts))
        identity, counts = np.eye(len(self.counts)), self.counts[first, second]
        return fit_logistic(identity[first] - identity[second], self.wins[first, second] / counts, counts * 1.0, 0.01)

    def cycles(self) -> list[Group]:
        """Triples in which each has won more than half against the next."""
        beats = self.wins > self.wins.T
        triples = np.argwhere(beats[:, :, None] & beats[None] & beats.T[:, None])
        return [tuple(triple) for triple in triples.tolist() if triple[0] == min(triple)]
