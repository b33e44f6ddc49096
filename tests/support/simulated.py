"""Tournaments among made-up models with known strengths."""

import math

import numpy as np

from d2po_core.ranking.tournament import Contests, shares_of_epsilon
from d2po_core.scoring.statistics import sigmoid

INSTANCES = {
    "easy": lambda random, n: -0.4 * np.arange(n),
    "close": lambda random, n: random.normal(0, 0.3, n),
    "hard": lambda random, n: -0.21 * (np.arange(n) > 0),  # every rival is just more than ε = 0.05 behind the best
}


class SimulatedArena:
    """Plackett-Luce preferences: each answer's worth is its model's strength plus Gumbel noise.

    A `steady` judge sees the same worth in both orders and in every contest, so contests on one prompt depend on each
    other. Any other draws it anew for each verdict.
    """

    def __init__(self, strengths, random, prompts=10**9, *, steady=False, top_m=None, samples=math.inf):
        self.strengths, self.random, self.prompts, self.top_m, self.samples = strengths, random, prompts, top_m, samples
        self.worths = np.empty((0, len(strengths))) if steady else None
        self.played = []

    def affordable(self):
        return self.samples

    def play(self, requests):
        self.played += requests
        return [self._places(list(group), prompts) for group, prompts in requests]

    def _places(self, group, prompts):
        if self.worths is None:
            worths = self.strengths[group] + self.random.gumbel(size=(len(prompts), 2, len(group)))
        else:
            if prompts.stop > len(self.worths):
                more = self.strengths + self.random.gumbel(size=(prompts.stop, len(self.strengths)))
                self.worths = np.concatenate([self.worths, more])
            worths = self.worths[prompts.start : prompts.stop, None, group].repeat(2, axis=1)
        places = (worths[..., None] < worths[..., None, :]).sum(axis=-1)
        return np.where(places < (self.top_m or len(group)), places, np.inf)


def simulate(instance, goal, seed, *, models=16, epsilon=0.05, delta=0.05, group_size=2, **arena):
    """The standing, the ε that it truly has, and the judge's calls."""
    random = np.random.default_rng(seed)
    strengths = random.permutation(INSTANCES[instance](random, models))
    contests = Contests(SimulatedArena(strengths, random, **arena), models, epsilon, delta, group_size)
    standing = contests.rank() if goal == "ranking" else contests.find_best()
    ordered = strengths[standing.order]
    leads_from_below = np.tril(ordered[:, None] - ordered)
    worst = leads_from_below.max() if goal == "ranking" else leads_from_below[:, 0].max()
    return standing, float(sigmoid(worst)) - 0.5, 2 * contests.samples


def fixed_calls(goal, models=16, epsilon=0.05, delta=0.05):
    """Of the same schedule with Hoeffding's counts, and of a round robin with them. A sample takes two calls.

    Both get the kindest terms: one-sided bounds in the knock-out, and win rates near one half against the pivot.
    """

    def samples(error, risk):
        return math.ceil(math.log(1 / risk) / (2 * error**2))

    def knock_out(risk):
        rounds = [models >> number for number in range(1, models.bit_length())]
        shares = zip(rounds, shares_of_epsilon(rounds), strict=True)
        return sum(contests * samples(share * epsilon, risk / (models - 1)) for contests, share in shares)

    pairs, rivals = math.comb(models, 2), models - 1
    ranking = knock_out(delta / 2) + rivals * samples(epsilon / 2, delta / 4 / rivals)
    return 2 * (knock_out(delta) if goal == "best" else ranking), 2 * pairs * samples(epsilon, delta / 2 / pairs)
