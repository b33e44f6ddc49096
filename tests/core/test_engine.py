import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from d2po_core.data.example import Example, as_tokens
from d2po_core.engine import attention, scorer
from d2po_core.engine.memory import activation_bytes, plan_memory
from d2po_core.engine.packing import micro_batches, pack
from d2po_core.engine.products import ProductAttention
from d2po_core.engine.verify import choose_path
from d2po_core.errors import OutOfMemoryError
from d2po_core.models.loading import load_config, load_model
from tests.support.tiny import FAMILIES, make_model

CPU = torch.device("cpu")
TOKENS = st.lists(st.sampled_from([1, 2, 256]), min_size=1, max_size=6).map(as_tokens)


@given(st.lists(st.builds(Example, TOKENS, st.tuples(TOKENS, TOKENS)), min_size=1, max_size=5))
def test_a_row_holds_each_prefix_once_and_scores_each_token_from_its_own_context(examples):
    row = pack(examples, CPU)
    contexts = []
    for keys, queries in zip(row.key_index.split(row.key_lengths), row.query_lengths, strict=True):
        contexts += [tuple(row.tokens[keys[: end + 1]].tolist()) for end in range(len(keys) - queries, len(keys))]
    wanted = [
        (*each.prompt, *response[:t]) for each in examples for response in each.responses for t in range(len(response))
    ]
    assert [contexts[place] for place in row.scored_index] == wanted
    assert row.positions.tolist() == [len(context) - 1 for context in contexts]
    assert len(set(contexts)) == len(contexts) == len(row.tokens)


@given(st.lists(st.integers(1, 100), max_size=30), st.integers(1, 150), st.integers(1, 4))
def test_micro_batches_hold_every_example_once_within_the_budget(sizes, budget, ranks):
    batches = [batch for share in micro_batches(sizes, budget, ranks) for batch in share]
    assert sorted(index for batch in batches for index in batch) == list(range(len(sizes)))
    assert all(len(batch) == 1 or sum(sizes[index] for index in batch) <= budget for batch in batches)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_check_accepts_the_supported_families(tmp_path, family, precision):
    verdict = choose_path(make_model(tmp_path, family), precision, 100, CPU)
    assert (verdict.path, verdict.rejections) == ("blocks", [])


def test_the_check_catches_a_leak_between_records(tiny, monkeypatch):
    def leaking(examples, device):
        row = pack(examples, device)
        return replace(
            row, query_lengths=[len(row.tokens)], key_lengths=[len(row.tokens)], key_index=torch.arange(len(row.tokens))
        )

    monkeypatch.setattr(scorer, "pack", leaking)
    assert choose_path(tiny, "fp32", 100, CPU).path == "plain"


def test_the_check_catches_a_dropped_window_once_the_job_reaches_it(tmp_path, monkeypatch):
    source = make_model(tmp_path, "mistral", sliding_window=300, num_hidden_layers=6)
    assert choose_path(source, "fp32", 1000, CPU).path == "blocks"
    attend = attention.PackedAttention.__call__
    monkeypatch.setattr(attention.PackedAttention, "__call__", lambda *given: attend(*given[:5], None, None))
    assert choose_path(source, "fp32", 300, CPU).path == "blocks"
    assert choose_path(source, "fp32", 1000, CPU).path == "plain"


def test_the_check_holds_a_bf16_kernel_to_the_plain_paths_own_error(tiny, monkeypatch):
    attend = attention.PackedAttention.__call__

    def sloppy(self, query, *rest):
        return attend(self, query * (0.5 if query.dtype == torch.bfloat16 else 1), *rest)

    monkeypatch.setattr(attention.PackedAttention, "__call__", sloppy)
    assert [choose_path(tiny, precision, 100, CPU).path for precision in ("fp32", "bf16")] == ["blocks", "plain"]


def test_a_model_with_convolutions_trains_on_the_plain_path_and_says_so(lab, tmp_path):
    result = lab.train(model=make_model(tmp_path / "model", "lfm2"), epochs=3).result
    assert result["plan"]["path"] == "plain"
    assert "plain path" in lab.events("slow_path")[0]
    assert lab.losses[0] == pytest.approx(math.log(2), abs=1e-4)
    assert lab.losses[-1] < 0.6


@pytest.mark.parametrize("family", FAMILIES)
def test_buffers_stay_fp32_in_a_bf16_model(tmp_path, family):
    source = make_model(tmp_path, family)
    model, exact = load_model(source, torch.bfloat16), load_model(source, torch.float32)
    assert {p.dtype for p in model.parameters()} == {torch.bfloat16}
    assert {b.dtype for b in model.buffers()} == {torch.float32}
    torch.testing.assert_close(dict(model.named_buffers()), dict(exact.named_buffers()), rtol=0, atol=0)


@pytest.mark.parametrize("cap", [None, 0.5])
def test_attention_by_products_has_the_gradient_of_its_definition_and_keeps_no_scores(cap):
    torch.manual_seed(0)
    query, key, value = (torch.randn(1, 2, n, 4, dtype=torch.float64, requires_grad=True) for n in (5, 7, 7))
    mask = torch.full((5, 7), -torch.inf, dtype=torch.float64).triu(3)
    scores = query @ key.mT * 0.3
    expected = ((torch.tanh(scores / cap) * cap if cap else scores) + mask).softmax(-1) @ value
    actual = ProductAttention.apply(query, key, value, mask, 0.3, cap)
    assert [kept.shape for kept in actual.grad_fn.saved_tensors] == [each.shape for each in (query, key, value, mask)]
    weights = torch.randn_like(expected)
    torch.testing.assert_close(
        *((output, torch.autograd.grad(output, (query, key, value), weights)) for output in (actual, expected))
    )


def test_activations_are_recomputed_only_when_memory_needs_it(tiny):
    config = load_config(tiny)
    token = activation_bytes(config, "fp32", recompute=False)
    plans = [plan_memory(config, "fp32", "blocks", 200, tokens * token, CPU) for tokens in (10**6, 500, 200)]
    assert [(plan.token_budget, plan.recompute) for plan in plans[:2]] == [(1024, False), (400, False)]
    assert plans[2].recompute


def fail_allocations(monkeypatch, unless):
    """Makes the allocator really refuse, in the backward pass, after some gradients have been added."""
    forward = scorer.Scorer.forward

    def hungry(self, examples):
        scores = forward(self, examples)
        if scores.requires_grad and not unless(self, examples):
            scores.register_hook(lambda _: torch.empty(2**60, dtype=torch.uint8))
        return scores

    monkeypatch.setattr(scorer.Scorer, "forward", hungry)


@pytest.mark.parametrize("offload", [False, True])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 0.02)])
def test_out_of_memory_lowers_the_plan_and_gives_the_same_result(lab, monkeypatch, precision, tolerance, offload):
    lab.train(precision=precision)
    expected = [figure for step in lab.host.steps.values() for figure in (step["loss"], step["grad_norm"])]
    passes = iter(range(10**6))
    fail_allocations(
        monkeypatch, unless=lambda self, examples: self.recompute or (len(examples) < 4 and next(passes) % 2 == 0)
    )
    plan = lab.train(precision=precision, offload_optimizer=offload).result["plan"]
    assert plan["recompute"] and plan["token_budget"] < 1024
    assert len(lab.events("plan_reduced")) == plan["reductions"] > 1
    actual = [figure for step in lab.host.steps.values() for figure in (step["loss"], step["grad_norm"])]
    assert actual == pytest.approx(expected, rel=tolerance)


def test_when_no_plan_fits_the_error_says_what_to_change(lab, monkeypatch):
    fail_allocations(monkeypatch, unless=lambda *_: False)
    with pytest.raises(OutOfMemoryError, match=r"Lower training\.max_length"):
        lab.train()


def test_a_restart_after_running_out_of_memory_begins_with_a_smaller_plan(lab):
    assert lab.train(host={"memory_failures": 2}).result["plan"]["token_budget"] == 256
