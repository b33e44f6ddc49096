import math
from statistics import fmean

import choix
import numpy as np
import pytest

from d2po_core.ranking.ballots import merge_boxes
from d2po_core.ranking.ratings import Ballot, rate

NAMES = list("abcdef")
STRENGTHS = np.linspace(-1.5, 1.5, 6)


def ballots(size, top, count=300, seed=0):
    random = np.random.default_rng(seed)
    for prompt in range(count):
        models = random.choice(6, size, replace=False)
        order = models[np.argsort(-(STRENGTHS[models] + random.gumbel(size=size)))].tolist()
        yield Ballot(str(prompt), order, [*range(top), *[None] * (size - top)], 1)


def strengths(rated, fit):
    by_name = {row["name"]: row[fit] for row in rated["standings"]}
    return (np.array([by_name[name] for name in NAMES]) - 1000) * math.log(10) / 400


@pytest.mark.parametrize(
    ("size", "top", "fit", "theirs"),
    [
        (2, 2, "elo", lambda orders: choix.ilsr_pairwise(6, orders, tol=1e-10)),
        (4, 4, "plackett_luce", lambda orders: choix.ilsr_rankings(6, orders, tol=1e-10)),
        (3, 1, "plackett_luce", lambda orders: choix.ilsr_top1(6, [(o[0], o[1:]) for o in orders], tol=1e-10)),
        (
            4,
            2,
            "plackett_luce",
            lambda orders: choix.ilsr_top1(6, [(o[i], o[i + 1 :]) for o in orders for i in (0, 1)], tol=1e-10),
        ),
        (
            3,
            1,
            "elo",
            lambda orders: choix.ilsr_pairwise(6, [(o[0], loser) for o in orders for loser in o[1:]], tol=1e-10),
        ),
    ],
)
def test_the_fits_agree_with_choix(size, top, fit, theirs):
    given = list(ballots(size, top))
    assert strengths(rate(NAMES, given), fit) == pytest.approx(theirs([each.models for each in given]), abs=1e-6)


def test_intervals_cover_the_truth_and_do_not_shrink_when_verdicts_repeat_one_another():
    covered = []
    for seed in range(40):
        for row in rate(NAMES, list(ballots(3, 3, 150, seed)) * 5)["standings"]:
            truth = 1000 + STRENGTHS[NAMES.index(row["name"])] * 400 / math.log(10)
            covered += [row[name][0] <= truth <= row[name][1] for name in ("elo_interval", "plackett_luce_interval")]
    assert 0.91 < fmean(covered) < 0.99


def test_elo_and_borda_equal_a_hand_worked_case():
    results = [(0, 1), (0, 1), (0, 0), (0, 0)]  # two wins and two ties are 3 to 1
    first, second = rate(["a", "b"], [Ballot(str(n), (0, 1), places, 1) for n, places in enumerate(results)])[
        "standings"
    ]
    assert (first["elo"] - second["elo"], first["borda"]) == (pytest.approx(400 * math.log10(3)), 0.75)


def test_a_model_that_never_lost_and_groups_that_never_met_get_no_made_up_numbers():
    wins = [(0, 1), (1, 2), (2, 1), (1, 2), (3, 4), (4, 3)]
    rated = rate(NAMES, [Ballot(str(n), pair, (0, 1), 1) for n, pair in enumerate(wins)])
    rows = [(row["name"], row["group"], row["tier"], "elo" in row) for row in rated["standings"]]
    assert rows == [
        ("a", 1, 1, False),
        ("b", 1, 2, True),
        ("c", 1, 2, True),
        ("d", 2, 3, True),
        ("e", 2, 3, True),
        ("f", 3, 4, False),
    ]
    assert rated["standings"][0]["borda_interval"][0] < 0.5
    assert all(text in " ".join(rated["notes"]) for text in ("a never lost", "3 groups", "within a tier"))


def test_the_same_models_on_the_same_prompt_count_once_over_jobs():
    a, b, other_b = {"name": "a", "key": "1"}, {"name": "b", "key": "2"}, {"name": "b", "key": "3"}
    won = [("p", (0, 1), (0, 1), 1)]
    names, merged = merge_boxes([([a, b], won), ([b, a], won), ([a, other_b], won), ([a, a], won)])
    assert (names, [ballot.models for ballot in merged]) == (["a", "b (2)", "b (3)"], [[1, 0], [0, 2]])
