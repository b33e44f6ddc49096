"""MT-Bench's single-answer grading (Zheng et al., "Judging LLM-as-a-Judge")."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from d2po_core.scoring.labels import own_labels
from d2po_core.scoring.statistics import resampled_interval

CATEGORIES = ("writing", "roleplay", "reasoning", "math", "coding", "extraction", "stem", "humanities")
"""In the order of their questions, ten each from 81 on."""
NEED_A_REFERENCE = ("math", "reasoning", "coding")
_TEMPERATURES = dict.fromkeys((*NEED_A_REFERENCE, "extraction"), 0.0) | {"stem": 0.1, "humanities": 0.1}
_RATINGS = re.compile(r"\[\[(\d+\.?\d*)\]\]"), re.compile(r"\[(\d+\.?\d*)\]")
SCALE = (1, 10)


@dataclass(frozen=True)
class Grade:
    question: str
    category: str
    turn: int
    rating: float | None


def temperature(category: str) -> float:
    return _TEMPERATURES.get(category, 0.7)


def category_of(question: str) -> str:
    place = (int(question) - 81) // 10 if question.isdecimal() else -1
    return CATEGORIES[place] if 0 <= place < len(CATEGORIES) else "unknown"


def on_scale(rating: float) -> float | None:
    """Upstream writes −1 for a failure, and would take `arr[0]` for a rating of 0."""
    return rating if SCALE[0] <= rating <= SCALE[1] else None


def read_rating(reply: str, answers: Iterable[str] = ()) -> float | None:
    """The first in double brackets, or else the first in single ones."""
    pattern = next((each for each in _RATINGS if each.search(reply)), _RATINGS[0])
    found = own_labels(pattern, reply, answers)
    return on_scale(float(found[0])) if found else None


def score(grades: Sequence[Grade]) -> dict[str, Any]:
    """Means over the grades that have a rating, of which there must be one."""
    valid = [(grade, grade.rating) for grade in grades if grade.rating is not None]
    ratings = [rating for _, rating in valid]

    def means(field: str) -> dict[str, float]:
        groups = sorted({getattr(grade, field) for grade, _ in valid})
        return {str(group): fmean(r for grade, r in valid if getattr(grade, field) == group) for group in groups}

    return {
        "score": fmean(ratings),
        "score_interval": resampled_interval(
            lambda drawn: float(np.average(ratings, weights=drawn)), [grade.question for grade, _ in valid], SCALE
        ),
        "by_turn": means("turn"),
        "by_category": means("category"),
        "grades": len(valid),
        "failed_grades": len(grades) - len(valid),
    }
