from itertools import product
from statistics import fmean

import numpy as np
import pytest
from pydantic import ValidationError

from d2po_core.data.templates import BUILT_IN_TEMPLATES
from d2po_core.engine.ranks import Ranks
from d2po_core.host import LocalHost, MemoryCache
from d2po_core.specs import D2PO
from d2po_core.specs.objectives import SimPO
from d2po_core.specs.sweeps import SweepSpec
from d2po_core.sweeps.comparison import HELD_OUT, RunScores, Score, compare, held_out_score
from d2po_core.sweeps.sharing import sharing_groups
from d2po_core.training.inputs import Inputs
from d2po_core.training.run import fill_caches
from tests.support.runs import QUICK
from tests.support.tiny import example_rows


def sweep(grid, **fields):
    spec = SweepSpec(kind="sweep", model="org/m", dataset="d", grid=grid, **fields)
    return SweepSpec.model_validate_json(spec.model_dump_json())  # as it is stored


def test_each_objective_keeps_its_own_defaults_and_only_the_settings_that_it_has():
    runs = sweep(
        {"objective.name": ["d2po", "simpo"], "objective.gamma": [0.9, 0.95]}, objective={"origin": "prompt"}
    ).runs()
    assert [run.spec.objective for run in runs] == [
        D2PO(gamma=0.9, origin="prompt"),
        D2PO(gamma=0.95, origin="prompt"),
        SimPO(),
    ]
    assert runs[2].settings == {"objective.name": "simpo"}
    [run] = sweep({"objective.name": ["simpo"], "training.lora.rank": [4]}, objective={"beta": 0.1}).runs()
    assert (run.spec.objective.beta, run.spec.training.lora.rank) == (0.1, 4)


@pytest.mark.parametrize(
    ("grid", "fields", "reason"),
    [
        ({"objective.gamma": [0.9, 7]}, {}, "objective.gamma is wrong"),
        ({"objective.gama": [0.9]}, {}, "Unknown field"),
        ({"objective.gamma": [0.9]}, {"objective": {"name": "dpo"}}, "Unknown field"),
        ({"evaluations.3.seed": [1]}, {}, "no field"),
        ({"model.x": [1]}, {}, "no field"),
        ({"objective": [7]}, {}, "objective is wrong"),
        ({"kind": ["evaluate"]}, {}, "cannot vary"),
        ({"training.seed": list(range(9)), "training.epochs": list(range(1, 9))}, {}, "72 combinations"),
        ({"training.seed": [0, 1]}, {"tournament": {"judge": {"server": "s"}}}, "no prompts in common"),
    ],
)
def test_a_bad_grid_is_refused_with_the_cause(grid, fields, reason):
    with pytest.raises(ValidationError, match=reason):
        sweep(grid, **fields)


def test_runs_share_one_tokenisation_and_one_reference_pass_and_train_as_they_would_alone(lab, tmp_path):
    objectives = [{"gamma": 0.5}, {"name": "simpo"}, {"gamma": 0.8}, {"gamma": 0.6, "lists": "all_pairs"}]
    specs = [run.spec for run in sweep({"objective": objectives, "training.seed": [0, 1]}, training=QUICK).runs()]
    assert sharing_groups(specs) == [[0, 1, 2, 3, 4, 5], [6, 7]]
    host, inputs = LocalHost(tmp_path, tmp_path, lab.cache), Inputs(lab.model, lab.records(example_rows(20)))
    assert fill_caches(specs[:6], inputs, host, Ranks.join()) == {"reference_pairs_computed": 20}
    for objective, seed in product(objectives[:3], (0, 1)):
        result = lab.train(objective=objective, seed=seed).result
        assert (result["tokens_reused"], result["reference_pairs_computed"]) == (True, 0)
    shared = lab.losses
    assert not lab.train(objective=objectives[2], seed=1, host={"cache": MemoryCache()}).result["tokens_reused"]
    assert lab.losses == pytest.approx(shared, abs=1e-4)


def test_kept_tokens_serve_only_the_same_job_with_its_warnings_and_never_when_damaged(lab):
    first, warnings = lab.train(max_response_length=5).result, lab.warnings
    again = lab.train(max_response_length=5).result
    assert (again["tokens_reused"], again["data"], lab.warnings) == (True, first["data"], warnings)
    for key in [key for key in lab.cache.keys("tokens/") if "index" not in key]:
        lab.cache.values[key] = bytes(len(lab.cache.values[key]))
    changes = [
        {},
        {"max_response_length": 6},
        {"rows": example_rows(21)},
        {"chat_template": BUILT_IN_TEMPLATES["plain"]},
    ]
    assert not any(lab.train(**{"max_response_length": 5} | change).result["tokens_reused"] for change in changes)


def scored(wins):
    scores = ({HELD_OUT: held_out_score(dict(zip(map(str, range(len(own))), own, strict=True)))} for own in wins)
    return [
        RunScores(str(n), {"objective.gamma": n}, {"name": "d2po", "gamma": n}, each) for n, each in enumerate(scores)
    ]


@pytest.mark.parametrize(("runs", "prompts"), [(2, 10), (2, 200), (8, 50)])
def test_runs_that_are_alike_seldom_have_a_winner(runs, prompts):
    random = np.random.default_rng(0)
    named = [compare(scored(random.integers(2, size=(runs, prompts)).astype(float)))["winner"] for _ in range(400)]
    assert fmean(winner is not None for winner in named) <= 0.07


def test_a_small_steady_lead_wins_although_the_intervals_overlap():
    base = [1.0] * 100 + [0.0] * 100
    runs = scored([base, [1.0] * 12 + base[:-12], [1.0, *base[:-1]]])
    assert runs[1].scores[HELD_OUT].interval[0] < runs[0].scores[HELD_OUT].interval[1]
    assert compare(runs)["winner"] == "1"
    level = compare([runs[0], runs[2]])
    assert (level["winner"], "cannot tell the top 2" in level["conclusion"]) == (None, True)


def test_scores_under_different_judges_do_not_decide():
    runs = scored([[1.0] * 50, [0.0] * 50])
    for run, value in zip(runs, (0, 100), strict=True):
        run.scores["custom.win_rate"] = Score(value, [value, value], {}, setting=run.id)
    result = compare(runs)
    assert (result["measure"], result["winner"], len(result["warnings"])) == (HELD_OUT, "0", 1)
