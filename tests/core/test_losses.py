"""Each objective against a value worked out by hand, and against TRL where the conventions agree."""

from math import e, exp, log
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from d2po_core.data.example import Example, as_tokens
from d2po_core.objectives.losses import Update, example_loss
from d2po_core.objectives.weights import LARGEST_WEIGHT, needed_lengths, reaches, token_weights
from d2po_core.specs.objectives import OBJECTIVE_NAMES, Objective, uses_reference

POLICY, REFERENCE = [[-1.0, -2.0], [-3.0]], [[-2.0, -4.0], [-1.0]]
"""So d is (1, 2) for the chosen response and (−2) for the rejected one."""


def objective(name="d2po", **fields):
    return TypeAdapter(Objective).validate_python({"name": name, **fields})


def example_of(*lengths, prompt=2, opening=0, ranks=None):
    responses = tuple(as_tokens([0] * opening + [number + 1] * length) for number, length in enumerate(lengths))
    return Example(as_tokens([1] * prompt), responses, ranks or tuple(range(len(lengths))))


def loss_of(spec, policy=POLICY, reference=REFERENCE, ranks=None, **update):
    policy, reference = ([torch.as_tensor(each, dtype=torch.float64) for each in side] for side in (policy, reference))
    example = example_of(*map(len, policy), ranks=ranks)
    return example_loss(spec, example, policy, reference if uses_reference(spec) else None, Update(**update))[0]


def logistic(margin):
    return log(1 + exp(-margin))


def sigmoid(x):
    return 1 / (1 + exp(-x))


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (objective(), logistic(0.1 * (1 + 0.98 * 2 + 2))),
        (objective(gamma=0.5, beta=2), logistic(8)),
        (objective(gamma=0.5, beta=2, origin="prompt"), logistic(2)),
        (objective(gamma=0.5, beta=2, reference_free=True), logistic(2)),
        (objective(gamma=2), logistic(0.7)),
        (objective(decay="head", gamma=0.4), logistic(0.3)),
        (objective(decay="linear", gamma=1), logistic(0.4)),
        (objective(decay="power_law", gamma=2), logistic(0.35)),
        (objective("dpo"), logistic(0.5)),
        (objective("dpo", label_smoothing=0.2), 0.8 * logistic(0.5) + 0.2 * logistic(-0.5)),
        (objective("dpo", nll_weight=2), logistic(0.5) + 2 * 3 / 4),
        (objective("ipo"), (1.5 + 2 - 5) ** 2),
        (objective("kto"), (1 - sigmoid(0.1 * (3 - 0.5)) + 1 - sigmoid(0.1 * (0.5 + 2))) / 2),
        (objective("kto", desirable_weight=3, undesirable_weight=2, beta=1), (3 + 2) * (1 - sigmoid(2.5)) / 2),
        (objective("orpo"), 1.5 + 0.1 * logistic(log(e**-1.5 / (1 - e**-1.5)) - log(e**-3 / (1 - e**-3)))),
        (objective("simpo"), logistic(2 * (-1.5 + 3) - 0.5)),
        (objective("cpo"), logistic(0) + 3 / 4),
        (objective("rdpo"), logistic(0.5 + 0.01)),
        (objective("plackett_luce", gamma=0.5, beta=2), logistic(8)),
        (objective("sft"), 3 / 4),
    ],
    ids=lambda value: repr(value.model_dump(exclude_unset=True)) if hasattr(value, "name") else "",
)
def test_a_pair_worked_by_hand(spec, expected):
    assert loss_of(spec, chosen_tokens=4, kl_baseline=0.5).item() == pytest.approx(expected, rel=1e-12)


def test_sampo_draws_as_many_tokens_as_the_shorter_has_once_for_policy_and_reference():
    losses = [loss_of(objective("sampo"), seed=(seed,)).item() for seed in range(40)]
    assert sorted(set(losses)) == pytest.approx([logistic(0.4), logistic(0.3)])
    assert losses == [loss_of(objective("sampo"), seed=(seed,)).item() for seed in range(40)]


def test_unpaired_rows_worked_by_hand():
    for rank, expected in ((0, 1 - sigmoid(0.25)), (1, 1 - sigmoid(-0.25))):
        loss = loss_of(objective("kto"), POLICY[:1], REFERENCE[:1], ranks=(rank,), kl_baseline=0.5)
        assert loss.item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("spec", "ranks", "expected"),
    [
        (objective("plackett_luce", beta=1), (0, 1, 2), -log(e**3 / (e**3 + e + e**2)) - log(e / (e + e**2))),
        (objective("plackett_luce", beta=1, top_m=1), (0, 1, 2), -log(e**3 / (e**3 + e + e**2))),
        (objective("plackett_luce", beta=1), (0, 1, 1), -log(e**3 / (e**3 + e + e**2))),
        (objective("plackett_luce", beta=1, top_m=1), (0, 0, 1), logistic(1) + logistic(-1)),
        (objective(beta=1, lists="all_pairs"), (0, 1, 2), (logistic(2) + logistic(1) + logistic(-1)) / 3),
        (objective(beta=1, lists="all_pairs"), (0, 1, 1), (logistic(2) + logistic(1)) / 2),
    ],
)
def test_a_list_worked_by_hand(spec, ranks, expected):
    assert loss_of(spec, [[-1.0], [-3.0], [-2.0]], [[-4.0]] * 3, ranks).item() == pytest.approx(expected)


SCORES = st.lists(st.floats(-9, -0.01), min_size=1, max_size=9)
DECAYS = st.fixed_dictionaries(
    {
        "gamma": st.floats(0.05, 1.2),
        "decay": st.sampled_from(["exponential", "head", "linear", "power_law"]),
        "origin": st.sampled_from(["response", "prompt"]),
    }
)


@given(DECAYS, SCORES, SCORES)
def test_plackett_luce_on_two_responses_is_d2po(decay, chosen, rejected):
    scores = [chosen, rejected], [chosen[::-1], [-1.0] * len(rejected)]
    listwise, pairwise = (loss_of(objective(name, **decay), *scores).item() for name in ("plackett_luce", "d2po"))
    assert listwise == pytest.approx(pairwise)


@given(DECAYS, SCORES)
def test_identical_sides_have_no_margin_under_any_weights(decay, scores):
    assert loss_of(objective(**decay), [scores] * 2, [scores[::-1]] * 2).item() == pytest.approx(log(2))


def test_ipo_does_not_depend_on_length():
    short, long = (loss_of(objective("ipo"), [[-1.0] * n, [-3.0] * n], [[-2.0] * n] * 2).item() for n in (5, 50))
    assert short == pytest.approx(long) == 9


@pytest.mark.parametrize("name", OBJECTIVE_NAMES)
@pytest.mark.parametrize("logps", [(0, 0), (-1e-9, 0), (0, -1e4), (-1e4, -1e-9)])
def test_certain_and_impossible_tokens_give_a_finite_loss_and_gradient(name, logps):
    policy = [torch.tensor([logp], dtype=torch.float64, requires_grad=True) for logp in logps]
    loss = loss_of(objective(name), policy, [[-1.0], [-1.0]])
    gradients = torch.autograd.grad(loss, policy, allow_unused=True, materialize_grads=True)
    assert torch.cat([loss[None], *gradients]).float().isfinite().all()


def test_trls_orpo_cpo_and_simpo_agree():
    from trl.experimental.cpo import CPOTrainer
    from trl.experimental.orpo import ORPOTrainer

    def trl(method, chosen, rejected, **settings):
        trainer = SimpleNamespace(accelerator=SimpleNamespace(device="cpu"), alpha=0.0, **settings)
        return method(trainer, torch.tensor([chosen]), torch.tensor([rejected]))[0].item()

    policy, smooth = [[-1.0, -2.0], [-3.5]], {"label_smoothing": 0.1}
    expected = {
        objective("orpo"): 1.5 - trl(ORPOTrainer.odds_ratio_loss, -1.5, -3.5, beta=0.1),
        objective("cpo", nll_weight=0, **smooth): trl(
            CPOTrainer.cpo_loss, -3.0, -3.5, beta=0.1, loss_type="sigmoid", **smooth
        ),
        objective("simpo", **smooth): trl(
            CPOTrainer.cpo_loss, -1.5, -3.5, beta=2.0, loss_type="simpo", simpo_gamma=0.5, **smooth
        ),
    }
    assert [loss_of(spec, policy).item() for spec in expected] == pytest.approx(list(expected.values()), rel=1e-6)


@pytest.mark.parametrize(
    ("fields", "weights"),
    [
        ({"gamma": 0.5}, [1, 0.5, 0.25, 0.125]),
        ({"gamma": 0.5, "origin": "prompt"}, [1 / 16, 1 / 32, 1 / 64, 1 / 128]),
        ({"gamma": 0.5, "decay": "head"}, [1, 1, 1, 0]),
        ({"gamma": 0.7, "decay": "head", "origin": "prompt"}, [1, 1, 0, 0]),
        ({"gamma": 0.5, "decay": "linear"}, [1, 0.5, 0, 0]),
        ({"gamma": 1, "decay": "linear", "origin": "prompt"}, [4 / 8, 3 / 8, 2 / 8, 1 / 8]),
        ({"gamma": 1, "decay": "power_law"}, [1, 1 / 2, 1 / 3, 1 / 4]),
        ({"gamma": 1, "decay": "power_law", "origin": "prompt"}, [1 / 5, 1 / 6, 1 / 7, 1 / 8]),
    ],
    ids=str,
)
def test_the_decay_shapes(fields, weights):
    assert token_weights(objective(**fields), example_of(4, 9, prompt=4))[0].tolist() == pytest.approx(weights)


def test_growing_weights_are_exact_until_they_would_overflow():
    weights = token_weights(objective(gamma=1.02), example_of(100_000, 1))[0]
    assert weights[1000] == pytest.approx(1.02**1000)
    assert LARGEST_WEIGHT / 1.02 < weights[-1] <= LARGEST_WEIGHT


@pytest.mark.parametrize(
    ("spec", "kept"),
    [
        (objective(), [228, 228]),
        (objective(gamma=0.95), [90, 90]),
        (objective(gamma=0.99, origin="prompt"), [459, 459]),
        (objective(decay="head", gamma=0.5), [2501, 2501]),
        (objective(nll_weight=0.1), [5000, 228]),
        (objective("sft"), [5000, 0]),
        *((spec, [5000, 5000]) for spec in (objective(tail_tolerance=0), objective(gamma=1), objective(gamma=1.001))),
        *((objective(name), [5000, 5000]) for name in ("dpo", "ipo", "kto", "orpo", "simpo", "sampo", "cpo", "rdpo")),
    ],
)
def test_responses_stop_only_where_the_decay_has_ended(spec, kept):
    assert needed_lengths(spec, example_of(5000, 5000, prompt=10**5)) == kept


@given(DECAYS, st.floats(1e-6, 0.5), st.integers(0, 200), st.lists(st.integers(0, 600), min_size=2, max_size=3))
def test_a_cut_loses_no_more_than_the_tolerance_of_the_weight_after_the_shared_opening(
    decay, tolerance, opening, lengths
):
    spec, example = objective(**decay, tail_tolerance=tolerance), example_of(*lengths, opening=opening + 1)
    for kept, weights in zip(needed_lengths(spec, example), token_weights(spec, example), strict=True):
        assert opening < kept <= len(weights)
        assert weights[kept:].sum() <= tolerance * weights[opening + 1 :].sum() * (1 + 1e-9)


@pytest.mark.parametrize("length", [60, 116, 228])
def test_an_ending_that_still_has_weight_is_never_cut(length):
    assert needed_lengths(objective(), example_of(length, 229)) == [length, 228]


def test_a_response_is_kept_past_its_latest_difference_with_any_sibling():
    late = [np.concatenate([np.zeros(300), np.full(400, token)]) for token in (1, 2)]
    example = Example(as_tokens([9]), tuple(map(as_tokens, [*late, [3] * 700])), (0, 1, 2))
    found = reaches(objective("plackett_luce"), example)
    assert [(reach.needed > 500, reach.is_faint) for reach in found] == [(True, True), (True, True), (False, False)]
