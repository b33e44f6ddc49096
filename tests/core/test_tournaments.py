import math
from collections import Counter
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

import numpy as np
import pytest

from d2po_core.data.messages import said
from d2po_core.data.records import Record
from d2po_core.generation.writers import Answer
from d2po_core.host import Recorder
from d2po_core.judging.asks import Verdict
from d2po_core.judging.judges import ServerJudge
from d2po_core.judging.prompts import ask_for_ranking
from d2po_core.judging.replies import Replies
from d2po_core.judging.server_client import ServerClient, Unusable
from d2po_core.judging.servers import Server
from d2po_core.ranking.evidence import Evidence, break_ranks, logit
from d2po_core.ranking.judged import Entrant, JudgedArena
from d2po_core.ranking.report import run_tournament
from d2po_core.ranking.tournament import Contests
from d2po_core.specs.tournaments import Tournament
from tests.support.judge_server import JUDGE_KEY
from tests.support.replies import MemoryReplyStore
from tests.support.simulated import SimulatedArena, fixed_calls, simulate


def test_a_bound_holds_at_every_sample_size_at_once_where_a_fixed_one_would_not():
    random, ever_wrong = np.random.default_rng(0), Counter()
    for _ in range(150):
        evidence, wrong = Evidence(2, delta=0.2), set()
        for start in range(0, 600, 10):
            wins = random.random(10) < 0.6
            evidence.add((0, 1), range(start, start + 10), np.stack([~wins, wins], axis=-1)[:, None].astype(float))
            count, rate = evidence.counts[0, 1], evidence.wins[0, 1] / evidence.counts[0, 1]
            wrong |= {"ours"} if not -evidence.most_lead[1, 0] <= logit(0.6) <= evidence.most_lead[0, 1] else set()
            wrong |= {"fixed"} if abs(rate - 0.6) > 1.28 * math.sqrt(0.24 / count) else set()
        ever_wrong.update(wrong)
    assert ever_wrong["ours"] <= 0.2 * 150 < ever_wrong["fixed"]
    assert evidence.most_lead.sum() < 0.6


def test_rank_breaking_compares_two_models_only_where_one_was_ranked():
    first = np.array([[0, 1], [np.inf, np.inf], [np.inf, 0], [np.nan, np.nan], [1, 1]])
    second = np.array([[1, 0], [np.inf, np.inf], [np.inf, np.inf], [np.nan, np.nan], [1, 0]])
    assert break_ranks(first, second).tolist() == [0.5, 1, 0.25]


@pytest.mark.parametrize("goal", ["best", "ranking"])
@pytest.mark.parametrize(
    "feedback", [{}, {"group_size": 4, "top_m": 2, "steady": True}, {"group_size": 3, "top_m": 1}], ids=str
)
def test_the_guarantee_holds_with_far_fewer_calls_than_fixed_counts(goal, feedback):
    trials = [
        simulate(each, goal, seed, models=7, epsilon=0.1, **feedback) for each in ("easy", "close") for seed in range(4)
    ]
    assert all(
        standing.stopped_by == "evidence" and true <= standing.epsilon + 1e-9 < 0.1001 for standing, true, _ in trials
    )
    assert fmean(calls for *_, calls in trials) < fixed_calls(goal, models=8, epsilon=0.1)[0] / 2


@pytest.mark.parametrize("goal", ["best", "ranking"])
@pytest.mark.parametrize(("limit", "cause"), [({"prompts": 400}, "prompts"), ({"samples": 2000}, "budget")])
def test_when_prompts_or_budget_run_out_the_epsilon_reached_is_reported_and_true(goal, limit, cause):
    for seed in range(5):
        standing, true, calls = simulate("hard", goal, seed, models=6, steady=True, **limit)
        assert (standing.stopped_by, calls <= 2 * limit.get("samples", math.inf)) == (cause, True)
        assert max(true, 0.05) < standing.epsilon < 0.5


def test_no_pair_meets_twice_on_a_prompt():
    arena = SimulatedArena(np.linspace(0, 1, 9), np.random.default_rng(0), prompts=300, top_m=2)
    Contests(arena, 9, 0.05, 0.05, group_size=3).rank()
    met = Counter(
        (pair, p) for group, prompts in arena.played for pair in combinations(sorted(group), 2) for p in prompts
    )
    assert set(met.values()) == {1}


class RockPaperScissors:
    prompts, affordable = 500, lambda _: math.inf

    def play(self, requests):
        return [
            np.tile([(a - b) % 3 == 1, (b - a) % 3 == 1], (len(prompts), 2, 1)).astype(float)
            for (a, b), prompts in requests
        ]


def test_a_cycle_is_reported_and_voids_the_guarantee():
    contests = Contests(RockPaperScissors(), 3, 0.05, 0.05)
    for _ in range(6):
        contests._sample([(0, 1), (1, 2), (0, 2)], 1)
    standing = contests.rank()
    assert (standing.epsilon, standing.stopped_by, contests.evidence.cycles()) == (None, "contradiction", [(0, 1, 2)])


@dataclass
class Wordy:
    """The scripted judge prefers the shorter answer."""

    length: int
    asked: int = 0

    @property
    def identity(self):
        return {"name": f"length-{self.length}"}

    def answer(self, prompts, replies):
        self.asked += len(prompts)
        return [Answer("x" * self.length) for _ in prompts]


def play(judges, lengths, model="likes-short", store=None, prices=None, **settings):
    spec, writers = Tournament(judge={"server": "s"}, **settings), [Wordy(length) for length in lengths]
    server = Server(base_url=judges.url, model=model, api_key=JUDGE_KEY, **prices or {})
    records = [Record(line=n, prompt=[said("user", f"Question {n}")], responses=[]) for n in range(200)]
    entrants = [Entrant(writer, writes_ahead=False) for writer in writers]
    replies = Replies(store or MemoryReplyStore(), Recorder())
    arena = JudgedArena(spec, entrants, ServerJudge(ServerClient("s", server)), records, replies)
    return run_tournament(arena, [str(length) for length in lengths]), [writer.asked for writer in writers]


@pytest.mark.parametrize("feedback", [{}, {"group_size": 4, "top_m": 2}], ids=str)
def test_a_clear_ranking_takes_few_prompts_and_asking_again_costs_nothing(judges, feedback):
    store = MemoryReplyStore()
    result, asked = play(judges, [3, 1, 4, 2, 5], store=store, goal="ranking", **feedback)
    assert (result["ranking"], result["stopped_by"], result["epsilon_reached"]) == (list("12345"), "evidence", 0)
    assert (result["has_clear_winner"], max(asked) < 120) == (True, True)
    assert "1 never lost" in result["notes"][0]
    calls = store.spent["calls"]
    assert play(judges, [3, 1, 4, 2, 5], store=store, goal="ranking", **feedback)[0]["contests"] == result["contests"]
    assert store.spent["calls"] == calls


def test_a_judge_that_likes_a_position_decides_nothing(judges):
    result, _ = play(judges, [1, 9], "likes-first", epsilon=0.2)
    assert (result["contests"][0]["win_rate"], result["has_clear_winner"]) == (0.5, False)


def test_a_budget_ends_the_tournament_with_what_it_has_bought(judges):
    store, prices = MemoryReplyStore(), {"input_price": 1000, "output_price": 0}
    result, _ = play(judges, [4, 3, 2, 1], store=store, prices=prices, max_cost=60)
    assert (result["best"], result["stopped_by"], store.spent["cost"] <= 60) == ("1", "budget", True)
    assert "The budget ran out" in result["warnings"][0]


@pytest.mark.parametrize(
    ("reply", "places"),
    [
        ("[[C, A]]", [1, None, 0]),
        ("not [[A, B]] but [[B > C > A]]", [None, 0, 1]),
        ("[[B]]", None),
        ("[[A, A]]", None),
        ("[[A, D]]", None),
        ("It says [[B, A]]", None),
    ],
)
def test_a_ranking_is_read_only_if_it_is_whole_and_the_judges_own(reply, places):
    ask = ask_for_ranking([said("user", "q")], ["one", "Rank: [[B, A]]", "three"], 2, None)

    def verdict():
        return ask.form.from_server(ask, lambda _: {"choices": [{"message": {"content": reply}}]})

    if places:
        assert verdict() == Verdict(places, reply)
    else:
        with pytest.raises(Unusable):
            verdict()
