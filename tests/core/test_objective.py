"""The engine's loss and gradients against independent statements of the mathematics."""

import math

import numpy as np
import pytest
import torch
from datasets import Dataset
from trl import DPOConfig, DPOTrainer

from d2po_core.data.example import Example, as_tokens
from d2po_core.engine.engine import Engine
from d2po_core.engine.memory import Plan
from d2po_core.engine.ranks import Ranks
from d2po_core.engine.scorer import Scorer
from d2po_core.host import LocalHost
from d2po_core.models.loading import load_model
from d2po_core.objectives.losses import Update, example_loss
from d2po_core.objectives.weights import needed_lengths
from d2po_core.specs import D2PO, DPO
from tests.support.plain import d2po_loss, load_plain
from tests.support.tiny import FAMILIES, VOCABULARY, WINDOW, make_model, make_tokenizer, pair

CPU = torch.device("cpu")


def make_examples():
    """Shared system prompts and openings, a repeated prompt, one response inside another, and long sequences."""
    random = np.random.default_rng(0)

    def draw(count):
        return random.integers(3, VOCABULARY, count).tolist()

    system, opening, repeated = draw(6), draw(4), draw(9)
    parts = [
        (system + draw(3), draw(5 * WINDOW), draw(2)),
        (system + draw(140), opening + draw(6), opening + draw(11)),
        (repeated, draw(7), draw(7)),
        (repeated, opening, opening + draw(3)),
        (draw(1), draw(1), draw(1)),
    ]
    return [Example(as_tokens(prompt), tuple(map(as_tokens, responses))) for prompt, *responses in parts]


def engine_for(source, budget=4096, recompute=False, path="blocks", dtype=torch.float64):
    model = load_model(source, dtype)
    model.set_experts_implementation("eager")  # the grouped kernel has no float64
    plan = Plan("fp32", path, budget, recompute)
    return Engine(Scorer(model, path, CPU), plan, Ranks(CPU), 0, LocalHost(source.folder, source.folder))


def engine_loss(engine, reference, examples, objective):
    cut = [example.cut(needed_lengths(objective, example)) for example in examples]
    reference_scores = reference.score(cut) if reference else [None] * len(examples)

    def loss_of(index, scores):
        loss, _ = example_loss(objective, examples[index], scores, reference_scores[index], Update())
        return loss, loss.item()

    return np.mean(engine.accumulate(cut, loss_of))


def gradient(model):
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


def assert_matches_plain(source, other, objective, **plan):
    engine, examples = engine_for(source, **plan), make_examples()
    loss = engine_loss(engine, other and engine_for(other, **plan), examples, objective)
    plain = load_plain(source.folder)
    expected = d2po_loss(
        plain, other and load_plain(other.folder), examples, objective.gamma, objective.beta, objective.origin
    )
    expected.backward()
    # transformers computes norms and eager softmax in fp32 even in a float64 model, which sets the tolerance.
    assert loss == pytest.approx(expected.item(), rel=2e-6)
    assert (gradient(engine.scorer.model) - gradient(plain)).norm() < 1e-5 * gradient(plain).norm()


@pytest.fixture(scope="module")
def other(model_root):
    return make_model(model_root / "another-seed", seed=1)


@pytest.mark.parametrize("origin", ["response", "prompt"])
@pytest.mark.parametrize("with_reference", [True, False])
@pytest.mark.parametrize("gamma", [0.9, 1.0])
def test_loss_and_gradient_equal_the_papers_equation(tiny, other, gamma, with_reference, origin):
    objective = D2PO(gamma=gamma, origin=origin, tail_tolerance=0)
    assert_matches_plain(tiny, other if with_reference else None, objective)


@pytest.mark.parametrize(
    "plan", [{"budget": 1}, {"budget": 70}, {"budget": 200, "recompute": True}, {"path": "plain"}], ids=str
)
def test_they_do_however_the_batch_is_split(tiny, other, plan):
    assert_matches_plain(tiny, other, D2PO(tail_tolerance=0), **plan)


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_they_do_for_every_model_family(tmp_path, monkeypatch, family, recompute):
    monkeypatch.setattr("d2po_core.engine.head._LOGITS_AT_ONCE", {"cpu": 1})  # several slices of the vocabulary
    assert_matches_plain(make_model(tmp_path, family), None, D2PO(beta=0.02, tail_tolerance=0), recompute=recompute)


@pytest.mark.parametrize("family", FAMILIES)
def test_in_bf16_the_gradient_is_as_close_as_the_models_own(tmp_path, family):
    source, random = make_model(tmp_path, family), np.random.default_rng(0)
    prompt, *responses = (as_tokens(random.integers(3, VOCABULARY, count)) for count in (150, 140, 60))

    def gradient_on(path, dtype):
        engine = engine_for(source, path=path, dtype=dtype)
        engine.accumulate([Example(prompt, tuple(responses))], lambda _, scores: (torch.cat(scores).sum(), None))
        return gradient(engine.scorer.model).double()

    exact = gradient_on("plain", torch.float64)
    own, fast = ((gradient_on(path, torch.bfloat16) - exact).norm() for path in ("plain", "blocks"))
    assert fast < 1.5 * own < 0.3 * exact.norm()


def test_gamma_of_one_gives_trls_loss(tiny, other, tmp_path):
    examples = make_examples()
    trainer = DPOTrainer(
        load_plain(tiny.folder, torch.float32),
        load_plain(other.folder, torch.float32),
        args=DPOConfig(output_dir=tmp_path, use_cpu=True, bf16=False, gradient_checkpointing=False, report_to="none"),
        train_dataset=Dataset.from_list([pair("a", "b", "c")]),
        processing_class=make_tokenizer(),
    )
    names = ("prompt_ids", "chosen_ids", "rejected_ids")
    rows = [
        dict(zip(names, (part.tolist() for part in (each.prompt, *each.responses)), strict=True)) for each in examples
    ]
    expected = trainer.compute_loss(trainer.model.eval(), trainer.data_collator(rows)).item()
    assert abs(expected - math.log(2)) > 0.05
    for objective in (DPO(), D2PO(gamma=1)):
        assert engine_loss(engine_for(tiny), engine_for(other), examples, objective) == pytest.approx(
            expected, abs=1e-5
        )


def test_the_default_cut_moves_the_gradient_by_about_its_tolerance(tiny):
    random = np.random.default_rng(0)
    examples = [Example(as_tokens([5, 6]), tuple(as_tokens(random.integers(VOCABULARY, size=400)) for _ in "ab"))]
    exact, cut = engine_for(tiny), engine_for(tiny)
    engine_loss(exact, exact, examples, D2PO(tail_tolerance=0))
    engine_loss(cut, cut, examples, D2PO())
    assert 0 < (gradient(cut.scorer) - gradient(exact.scorer)).norm() < 0.02 * gradient(exact.scorer).norm()


def test_a_pairs_scores_do_not_move_with_its_neighbours(tiny):
    engine, examples = engine_for(tiny), make_examples()
    for example, together in zip(examples, engine.score(examples), strict=True):
        torch.testing.assert_close(engine.score([example])[0], together, rtol=0, atol=1e-9)


def test_the_variable_length_kernel_is_given_the_right_sequences_and_window(tmp_path, monkeypatch):
    """The kernel itself needs CUDA, so its documented meaning stands in for it."""

    def stand_in(query, key, value, query_bounds, key_bounds, _, __, *, scale, window_size):
        outputs = []
        for number in range(len(query_bounds) - 1):
            queries, keys = (slice(*bounds[number : number + 2].tolist()) for bounds in (query_bounds, key_bounds))
            q, k, v = (part.transpose(0, 1) for part in (query[queries], key[keys], value[keys]))
            behind = torch.arange(k.shape[1] - q.shape[1], k.shape[1])[:, None] - torch.arange(k.shape[1])
            visible = (behind >= -window_size[1]) & ((behind <= window_size[0]) | (window_size[0] < 0))
            outputs.append(
                torch.nn.functional.scaled_dot_product_attention(q, k, v, visible, scale=scale).transpose(0, 1)
            )
        return torch.cat(outputs)

    monkeypatch.setattr("torch.nn.attention.varlen.varlen_attn", stand_in)
    assert_matches_plain(make_model(tmp_path, "qwen3"), None, D2PO(beta=0.02, tail_tolerance=0), path="varlen")


def test_in_bf16_they_move_far_less_than_rounding_moves_them(tiny):
    """Or the reference, which is packed otherwise, would differ from the untrained policy."""
    engine, examples = engine_for(tiny, dtype=torch.bfloat16), make_examples()

    def flat(scores):
        return torch.cat([response for example in scores for response in example])

    together, alone = flat(engine.score(examples)), flat(engine.score([each])[0] for each in examples)
    rounding = (together - flat(engine_for(tiny).score(examples))).abs().mean()
    assert (together - alone).abs().mean() < 0.05 * rounding
