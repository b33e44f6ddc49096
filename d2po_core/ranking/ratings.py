"""Ratings from any set of verdicts: Bradley-Terry, Plackett-Luce and Borda scores, with intervals."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, product
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from d2po_core.scoring.statistics import Values, Z, wilson_interval

_ELO_SCALE = 400 / math.log(10)
_ELO_MEAN = 1000


class Ballot(NamedTuple):
    """One verdict. The weights of a prompt's ballots on the same models add up to one."""

    prompt: str
    models: Sequence[int]
    places: Sequence[float | None]
    """Lower is better, and equal is a tie. None is below the top m."""
    weight: float


@dataclass(frozen=True)
class Choices:
    """Rows in which one model was preferred among those offered."""

    offered: NDArray[np.bool_]
    chosen: NDArray[np.int64]
    weights: Values
    prompts: NDArray[np.int64]

    @classmethod
    def of(cls, ballots: Iterable[Ballot], models: int) -> Self:
        rows: list[tuple[Sequence[int], int, float, str]] = []
        for prompt, entrants, places, weight in ballots:
            if places == (0, 1) or places == (1, 0):  # most are, and need no sorting
                rows.append((entrants, entrants[places[0] == 1], weight, prompt))
                continue
            left = list(entrants)
            for place in sorted({place for place in places if place is not None}):
                level = [model for model, own in zip(entrants, places, strict=True) if own == place]
                if len(left) > 1 and weight:
                    rows += [(left, model, weight / len(level), prompt) for model in level]
                left = [model for model in left if model not in level]
        sets, chosen, weights, prompts = zip(*rows, strict=True) if rows else ((),) * 4
        numbers = {prompt: number for number, prompt in enumerate(dict.fromkeys(prompts))}
        offered = np.zeros((len(rows), models), bool)
        offered[np.repeat(np.arange(len(rows)), list(map(len, sets))), list(chain.from_iterable(sets))] = True
        return cls(
            offered, np.array(chosen, int), np.array(weights), np.array([numbers[each] for each in prompts], int)
        )

    def among(self, models: NDArray[np.int64]) -> "Choices":
        own = np.isin(self.chosen, models)
        return Choices(
            self.offered[own][:, models],
            np.searchsorted(models, self.chosen[own]),
            self.weights[own],
            self.prompts[own],
        )


def as_pairs(ballots: Iterable[Ballot]) -> Iterator[Ballot]:
    """Rank breaking: two models are compared wherever either was ranked."""
    for ballot in ballots:
        if len(ballot.models) == 2:
            yield ballot
            continue
        for (i, first), (j, second) in combinations(zip(ballot.models, ballot.places, strict=True), 2):
            if (first, second) != (None, None):
                yield Ballot(ballot.prompt, (i, j), (first, second), ballot.weight)


def fit_strengths(choices: Choices) -> tuple[Values, Values]:
    """The most likely log-strengths with a mean of zero, and their standard errors. Each model must beat and lose to
    each other by some chain.

    Verdicts on one prompt share their answers, so the error is the larger of the model's own and that by prompts.
    """
    models = choices.offered.shape[1]
    packed = np.ascontiguousarray(np.packbits(choices.offered, axis=1))
    _, first, which = np.unique(packed.view(f"S{packed.shape[1]}").ravel(), return_index=True, return_inverse=True)
    sets, totals = choices.offered[first], np.bincount(which, choices.weights)
    wins, strengths = np.bincount(choices.chosen, choices.weights, models), np.zeros(models)
    for _ in range(200):
        chances = sets * np.exp(strengths - strengths.max())
        chances /= chances.sum(axis=1, keepdims=True)
        covariance = np.linalg.pinv(np.diag(totals @ chances) - (chances.T * totals) @ chances, 1e-12, hermitian=True)
        step = covariance @ (wins - totals @ chances)
        if (longest := np.abs(step).max()) < 1e-9:
            break
        strengths += step / max(1, longest)
    by_prompt = np.zeros((choices.prompts.max() + 1, models))
    rows, offered = np.nonzero(choices.offered)
    np.add.at(by_prompt, (choices.prompts[rows], offered), -chances[which[rows], offered] * choices.weights[rows])
    np.add.at(by_prompt, (choices.prompts, choices.chosen), choices.weights)
    variances = np.maximum(covariance.diagonal(), ((by_prompt @ covariance) ** 2).sum(axis=0))
    return strengths - strengths.mean(), np.sqrt(variances)


def rate(names: Sequence[str], ballots: Sequence[Ballot]) -> dict[str, Any]:
    """A finite rating exists only among models that have all beaten one another by some chain: a tier."""
    pairs = Choices.of(as_pairs(ballots), len(names))
    wins = np.zeros((len(names), len(names)))
    games, players = np.nonzero(pairs.offered)
    np.add.at(wins, (pairs.chosen[games], players), pairs.weights[games])
    np.fill_diagonal(wins, 0)
    reaches, groups = _closure(wins > 0), _closure(wins + wins.T > 0).argmax(axis=1)
    tiers = (reaches & reaches.T).argmax(axis=1)
    rows: list[dict[str, Any]] = [{"name": name} | _record(model, wins, pairs) for model, name in enumerate(names)]
    fits = {"elo": pairs}
    if any(len(ballot.models) > 2 for ballot in ballots):
        fits["plackett_luce"] = Choices.of(ballots, len(names))
    for (name, choices), tier in product(fits.items(), set(tiers)):
        if len(members := np.flatnonzero(tiers == tier)) > 1:
            for model, strength, error in zip(members, *fit_strengths(choices.among(members)), strict=True):
                low, value, high = (float(_ELO_MEAN + _ELO_SCALE * (strength + z * error)) for z in (-Z, 0, Z))
                rows[model] |= {name: value, f"{name}_interval": [low, high]}
    order = sorted(range(len(names)), key=lambda m: (groups[m], -reaches[m].sum(), tiers[m], -rows[m].get("elo", 0)))
    numbers = [{key: at + 1 for at, key in enumerate(dict.fromkeys(keys[order]))} for keys in (groups, tiers)]
    standings = [rows[m] | {"group": numbers[0][groups[m]], "tier": numbers[1][tiers[m]]} for m in order]
    return {"standings": standings, "notes": _notes(standings)}


def _record(model: int, wins: Values, pairs: Choices) -> dict[str, Any]:
    """The Borda score is the mean win rate against the opponents that it has met."""
    games = wins[model] + wins[:, model]
    met = np.flatnonzero(games)
    record = {"opponents": len(met), "prompts": len(np.unique(pairs.prompts[pairs.offered[:, model]]))}
    if not len(met):
        return record
    borda = float((wins[model, met] / games[met]).mean())
    # No more than one sample a prompt, and no more than the shortest contests allow.
    samples = min(record["prompts"], len(met) ** 2 / (1 / games[met]).sum())
    ends = {"never_lost": not wins[:, model].any(), "never_won": not wins[model].any()}
    return record | ends | {"borda": borda, "borda_interval": list(wilson_interval(borda, samples))}


def _closure(edges: NDArray[np.bool_]) -> NDArray[np.bool_]:
    reaches = edges | np.eye(len(edges), dtype=bool)
    for via in range(len(edges)):
        reaches |= reaches[:, via, None] & reaches[via]
    return reaches


def _notes(standings: list[dict[str, Any]]) -> list[str]:
    groups, tiers = (max(row[name] for row in standings) for name in ("group", "tier"))
    notes = [
        f"{row['name']} never lost, so its lead has no finite estimate." for row in standings if row.get("never_lost")
    ]
    if groups > 1:
        notes.append(f"The models form {groups} groups that never met. Nothing compares one group with another.")
    if tiers > groups:
        notes.append("Between tiers the wins all went one way, or there were none. Ratings compare only within a tier.")
    if any(row["opponents"] < len(standings) - 1 for row in standings):
        notes.append("Not every pair has met, so the Borda scores are against different opponents.")
    return notes
