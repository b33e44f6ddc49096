"""Saha and Gopalan's Divide-and-Battle and Beat-the-Pivot, with each contest stopped as soon as the evidence allows."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from d2po_core.ranking.evidence import Evidence, Group, Places, logit
from d2po_core.scoring.statistics import Values, sigmoid

Request = tuple[Group, range]
_FIRST_BATCH = 8
_GROWTH = 0.1
_PIVOT_SLACK = 4
_FAR_BEHIND = 1.0
"""A lead, which is a win rate of 73%. The pivot's wins say little about the order of those so far behind it."""


class Arena(Protocol):
    @property
    def prompts(self) -> int: ...

    def play(self, requests: Sequence[Request]) -> list[Places]:
        """Have each group's answers to its prompts ranked, in two orders."""

    def affordable(self) -> float:
        """How many samples the whole budget buys, those taken included."""


@dataclass(frozen=True)
class Standing:
    order: list[int]
    """The best first. Unless the goal was a ranking, the rest is only an estimate."""
    epsilon: float | None
    """That was reached. None if the verdicts refute Plackett-Luce."""
    has_clear_winner: bool
    stopped_by: Literal["evidence", "prompts", "budget", "contradiction"]


class Contests:
    def __init__(self, arena: Arena, models: int, epsilon: float, delta: float, group_size: int = 2) -> None:
        self.arena, self.models, self.group_size = arena, models, group_size
        self.evidence = Evidence(models, delta)
        self.samples = 0
        self._tolerance = logit(0.5 + epsilon)
        self._was_short_of_budget = False

    def find_best(self) -> Standing:
        """Where prompts run out, a chain of contests proves little. The leader then meets its rivals itself."""
        self._divide_and_battle(self._tolerance, budget_share=1)
        while True:
            order, leads = self._estimated_order(), self.evidence.chained_leads()
            worst_leads = leads.max(axis=0)
            rivals = np.flatnonzero(leads[:, order[0]] > self._tolerance).tolist()
            is_settled = worst_leads.min() <= self._tolerance or _is_refuted(leads)
            if is_settled or not self._sample(self._against(order[0], rivals), budget_share=1):
                best = order[0] if _is_refuted(leads) else min(order, key=lambda model: worst_leads[model])
                return self._standing(sorted(order, key=lambda model: model != best), worst_leads[best])

    def rank(self) -> Standing:
        # The bounds hold with any pivot. A strong one only saves samples, so it need not be found exactly.
        pivots = [self._divide_and_battle(_PIVOT_SLACK * self._tolerance, budget_share=0.25)]
        while True:
            order, leads = self._estimated_order(), self.evidence.chained_leads()
            leads_from_below = np.tril(leads[np.ix_(order, order)])
            doubtful = [
                (order[above], order[below]) for below, above in np.argwhere(leads_from_below > self._tolerance)
            ]
            if _is_refuted(leads) or not self._sample(self._against_pivots(doubtful, pivots, leads), budget_share=1):
                return self._standing(order, leads_from_below.max())

    def _divide_and_battle(self, tolerance: float, budget_share: float) -> int:
        """Each round may add its part of ε to a survivor's deficit. What a clear win leaves over is passed on."""
        sizes = [self.models]
        while sizes[-1] > 1:
            sizes.append(math.ceil(sizes[-1] / self.group_size))
        deficits = dict.fromkeys(range(self.models), 0.0)
        """For each survivor, the most by which any model of its bracket can be ahead of it."""
        for number in range(1, len(sizes)):
            groups = _divided(list(deficits), self.group_size)
            allowed = tolerance * sum(shares_of_epsilon(sizes[1:])[:number])
            share = budget_share * (self.models - sizes[number]) / (self.models - 1)
            undecided = groups
            while undecided := [group for group in undecided if not self._is_decided(group, deficits, allowed)]:
                if not self._sample(undecided, share):
                    break
            deficits = dict(self._winner(group, deficits, allowed) for group in groups)
        return next(iter(deficits))

    def _deficit_as_winner(self, model: int, group: Group, deficits: dict[int, float]) -> float:
        return float(max(deficits[other] + self.evidence.most_lead[other, model] for other in group))

    def _sure_winners(self, group: Group, deficits: dict[int, float], allowed: float) -> list[int]:
        """One that came with too large a deficit, since prompts ran out, only has to add nothing to it."""
        leads = self.evidence.most_lead
        return [
            model
            for model in group
            if self._deficit_as_winner(model, group, deficits) <= max(allowed, deficits[model])
            and (deficits[model] <= allowed or all(leads[other, model] <= 0 for other in group))
        ]

    def _is_decided(self, group: Group, deficits: dict[int, float], allowed: float) -> bool:
        return bool(self._sure_winners(group, deficits, allowed))

    def _winner(self, group: Group, deficits: dict[int, float], allowed: float) -> tuple[int, float]:
        among = np.ix_(group, group)
        rates = (self.evidence.wins[among].sum(axis=1) + 0.5) / (self.evidence.counts[among].sum(axis=1) + 1)
        model = max(self._sure_winners(group, deficits, allowed) or group, key=lambda each: rates[group.index(each)])
        return model, self._deficit_as_winner(model, group, deficits)

    def _against_pivots(self, doubtful: list[tuple[int, int]], pivots: list[int], leads: Values) -> list[Group]:
        """Models far behind every pivot get the best of them as a new one."""
        challengers: dict[int, set[int]] = defaultdict(set)
        widths = self.evidence.most_lead + self.evidence.most_lead.T
        for pair in doubtful:
            near = (pivot for pivot in pivots if max(leads[model, pivot] for model in pair) > -_FAR_BEHIND)
            if (pivot := next(near, None)) is None:
                pivots.append(pivot := pair[0])
            # Only the less known of the two gets more samples.
            if unspent := [m for m in pair if m != pivot and self.evidence.next_prompt[m, pivot] < self.arena.prompts]:
                challengers[pivot].add(max(unspent, key=lambda model: widths[model, pivot]))
        return [group for pivot, models in challengers.items() for group in self._against(pivot, models)]

    def _against(self, pivot: int, models: Iterable[int]) -> list[Group]:
        used = self.evidence.next_prompt[pivot]
        unspent = sorted((model for model in models if used[model] < self.arena.prompts), key=lambda m: (used[m], m))
        return [(pivot, *others) for others in _divided(unspent, self.group_size - 1)]

    def _sample(self, groups: Sequence[Group], budget_share: float) -> bool:
        """Give each group some more prompts. False if none can have any."""
        starts = {group: int(self.evidence.next_prompt[np.ix_(group, group)].max()) for group in groups}
        starts = {group: start for group, start in starts.items() if start < self.arena.prompts}
        if not starts:
            return False
        affordable = (budget_share * self.arena.affordable() - self.samples) / len(starts)
        if affordable < 1:
            self._was_short_of_budget = True
            return False
        requests = [
            (
                group,
                range(
                    start, start + int(min(max(_FIRST_BATCH, _GROWTH * start), affordable, self.arena.prompts - start))
                ),
            )
            for group, start in starts.items()
        ]
        for (group, prompts), places in zip(requests, self.arena.play(requests), strict=True):
            self.evidence.add(group, prompts, places)
            self.samples += len(prompts)
        return True

    def _estimated_order(self) -> list[int]:
        order: list[int] = np.argsort(-self.evidence.strengths(), kind="stable").tolist()
        return order

    def _standing(self, order: list[int], worst_lead: float) -> Standing:
        leads = self.evidence.chained_leads()
        if _is_refuted(leads):
            return Standing(order, None, False, "contradiction")
        is_clear = bool((leads[order[1:], order[0]] < 0).all())
        epsilon = float(sigmoid(worst_lead)) - 0.5
        if worst_lead <= self._tolerance + 1e-12:
            return Standing(order, epsilon, is_clear, "evidence")
        return Standing(order, epsilon, is_clear, "budget" if self._was_short_of_budget else "prompts")


def shares_of_epsilon(contests: Sequence[int]) -> list[float]:
    """For rounds of so many contests. A contest's samples go as 1 / ε², so the cube root takes the fewest in all."""
    roots = [count ** (1 / 3) for count in contests]
    return [root / sum(roots) for root in roots]


def _is_refuted(leads: Values) -> bool:
    return bool((leads.diagonal() < 0).any())


def _divided(models: list[int], size: int) -> list[Group]:
    return [tuple(models[start : start + size]) for start in range(0, len(models), size)]
