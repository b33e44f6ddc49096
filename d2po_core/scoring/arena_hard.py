"""Arena-Hard v0.1 (Li et al., "From Crowdsourced Data to High-Quality Benchmarks"), with its style control."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from d2po_core.scoring.labels import own_labels
from d2po_core.scoring.statistics import Values, fit_logistic, resampled_interval, sigmoid

VERDICTS = {"A>>B": (1.0, 3), "A>B": (1.0, 1), "A=B": (0.5, 1), "B>A": (0.0, 1), "B>>A": (0.0, 3)}
"""A's outcome, and how many battles it counts for."""
STYLE_FEATURES = ("tokens", "headers", "lists", "bold")
_LABEL = re.compile(r"\[\[([AB<>=]+)\]\]")
_CODE = re.compile(r"```([^`]*)```")
_MARKDOWN = {
    "header_count": {f"h{level}": rf"^#{{{level}}}\s" for level in range(1, 7)},
    "list_count": {"ordered": r"^\s*\d+\.\s", "unordered": r"^\s*[-*+]\s"},
    "bold_count": {"**": r"\*\*[^*\n]+\*\*", "__": r"__[^_\n]+__"},
}
_PERCENT = (0, 100)


@dataclass(frozen=True)
class Games:
    question: str
    labels: Sequence[str | None]
    """In the first game the baseline is A, and in the second the model is. Anything but a verdict is a failure."""
    styles: tuple[Sequence[int], Sequence[int]] | None = None
    """The model's and the baseline's counts of `STYLE_FEATURES`."""

    def battles(self) -> list[tuple[float, int]]:
        """The model's outcome in each game that has a verdict, with its weight."""
        games = [(game, *VERDICTS[label]) for game, label in enumerate(self.labels) if label in VERDICTS]
        return [(outcome if game else 1 - outcome, weight) for game, outcome, weight in games]


def find_labels(reply: str, answers: Iterable[str] = ()) -> set[str]:
    """Exactly one must be found. With none, the judge is asked to go on."""
    return set(own_labels(_LABEL, reply, answers))


def read_verdict(reply: str, answers: Iterable[str] = ()) -> str | None:
    labels = find_labels(reply, answers)
    return labels.pop() if len(labels) == 1 and labels <= VERDICTS.keys() else None


def style_metadata(answer: str, count_tokens: Callable[[str], int]) -> dict[str, Any]:
    """As in upstream's answer files."""
    prose = answer
    for code in _CODE.findall(answer):
        prose = prose.replace(code, "")
    counts = {
        kind: {name: len(re.findall(pattern, prose, re.MULTILINE)) for name, pattern in patterns.items()}
        for kind, patterns in _MARKDOWN.items()
    }
    return {"token_len": count_tokens(answer), **counts}


def style_counts(metadata: Mapping[str, Any]) -> list[int]:
    return [metadata["token_len"], *(sum(metadata[kind].values()) for kind in _MARKDOWN)]


def score(games: Sequence[Games]) -> dict[str, Any]:
    """Against one baseline, the Bradley-Terry win probability is the weighted mean outcome. There must be a battle."""
    questions, outcomes, weights = zip(*((g.question, *battle) for g in games for battle in g.battles()), strict=True)

    def mean(drawn: Values) -> float:
        return float(100 * np.average(outcomes, weights=drawn * weights))

    return {
        "score": mean(np.ones(len(weights))),
        "score_interval": resampled_interval(mean, questions, _PERCENT),
        "questions": len(set(questions)),
        "battles": sum(weights),
        "games_without_verdict": 2 * len(games) - len(weights),
    }


def style_controlled(pool: Mapping[str, Sequence[Games]], model: str) -> dict[str, Any]:
    """The features are centred on the pool, so the score depends on it, and a model alone is barely corrected."""
    names = list(pool)
    rows = [(names.index(name), g, *battle) for name in names for g in pool[name] for battle in g.battles()]
    outcomes, weights = (np.array([row[column] for row in rows], float) for column in (2, 3))
    own, other = np.array([g.styles for _, g, _, _ in rows], float).transpose(1, 0, 2)
    style = (own - other) / (own + other + 1)
    style -= np.average(style, 0, weights)
    spread = np.sqrt(np.average(style**2, 0, weights))
    style = np.divide(style, spread, out=np.zeros_like(style), where=spread > 1e-12)
    players = np.zeros((len(rows), len(names) + 1))
    players[np.arange(len(rows)), [row[0] for row in rows]], players[:, -1] = math.log(10), -math.log(10)
    features = np.hstack([style, players])

    def fitted(drawn: Values) -> Values:
        return fit_logistic(features, outcomes, 2 * weights * drawn, penalty=1)  # upstream enters each battle twice

    def rate(beta: Values) -> float:
        return float(100 * sigmoid(math.log(10) * (beta[len(STYLE_FEATURES) + names.index(model)] - beta[-1])))

    beta, questions = fitted(np.ones(len(rows))), [g.question for _, g, _, _ in rows]
    return {
        "style_controlled_score": rate(beta),
        "style_controlled_score_interval": resampled_interval(lambda d: rate(fitted(d)), questions, _PERCENT, 200),
        "style_coefficients": dict(zip(STYLE_FEATURES, beta.tolist(), strict=False)),
        "style_pool": names,
    }
