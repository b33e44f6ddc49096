import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoTokenizer

from d2po_core.engine import reference
from d2po_core.engine.engine import Engine
from d2po_core.errors import Interrupted, InvalidSpecError, NonFiniteError, NoUsableRowsError, UnsupportedModelError
from d2po_core.specs import Training
from d2po_core.training import loop
from d2po_core.training.checkpoint_export import export_checkpoint
from d2po_core.training.schedule import Schedule
from tests.support.plain import d2po_loss, load_plain, mean_scores
from tests.support.runs import weights
from tests.support.tiny import FAMILIES, example_rows, make_model, make_tokenizer, pair

LN2 = math.log(2)


def assert_same_weights(first, second):
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=0)


def held_out_scores(trained, folder, dtype=torch.float64):
    return mean_scores(
        load_plain(folder, dtype), AutoTokenizer.from_pretrained(folder), trained.data.held_out_records()
    )


def assert_reported(scores, reported, tolerance=1e-5):
    assert scores.double().mean(0).tolist() == pytest.approx(
        [reported["logp_chosen"], reported["logp_rejected"]], abs=tolerance
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_it_starts_at_ln_2_learns_and_exports_the_model_that_it_scored(lab, tmp_path, family):
    source = make_model(tmp_path / "model", family)
    trained = lab.train(example_rows(40), model=source, epochs=2, learning_rate=5e-3)
    first, held_out = lab.host.steps[1], trained.result["held_out"]
    assert [first["loss"], first["reward_chosen"], first["reward_rejected"]] == pytest.approx([LN2, 0, 0], abs=1e-5)
    assert held_out["after"]["loss"] < held_out["before"]["loss"] == pytest.approx(LN2)
    for moment, folder in (("before", source.folder), ("after", trained.folder)):
        scores = held_out_scores(trained, folder)
        assert_reported(scores, held_out[moment])
        assert held_out[moment]["accuracy"] == (scores[:, 0] > scores[:, 1]).double().mean()


def test_updates_equal_a_plain_adamw_loop(lab, tiny):
    settings = {"weight_decay": 0.3, "max_grad_norm": 0.5, "adam_beta1": 0.8, "adam_beta2": 0.9, "adam_epsilon": 1e-4}
    trained = lab.train(objective={"tail_tolerance": 0}, batch_size=5, warmup_fraction=0.5, **settings)
    policy, frozen = load_plain(tiny.folder), load_plain(tiny.folder)
    groups = [
        {"params": [p for p in policy.parameters() if p.ndim == ndim], "weight_decay": 0.3 * (ndim - 1)}
        for ndim in (1, 2)
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.8, 0.9), eps=1e-4)
    for step, rate in enumerate([5e-4, 1e-3, 1e-3, 5e-4], start=1):
        loss = d2po_loss(policy, frozen, [trained.data.corpus[i] for i in trained.data.schedule.batch(step)], 0.98, 0.1)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(policy.parameters(), 0.5)
        reported = lab.host.steps[step]
        assert [reported["loss"], reported["grad_norm"]] == pytest.approx([loss.item(), norm.item()], rel=1e-4)
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.step()
        optimizer.zero_grad()
    held_out = d2po_loss(policy, frozen, [trained.data.corpus[index] for index in trained.data.held_out], 0.98, 0.1)
    assert trained.result["held_out"]["after"]["loss"] == pytest.approx(held_out.item(), rel=1e-4)
    for name, value in weights(trained.folder).items():
        torch.testing.assert_close(value.double(), policy.get_parameter(name).detach(), atol=2e-6, rtol=0)


@pytest.mark.parametrize(
    "change",
    [
        *(
            {"objective": each}
            for each in ({"gamma": 0.5}, {"beta": 1}, {"origin": "prompt"}, {"reference_free": True})
        ),
        *({"objective": each} for each in ({"tail_tolerance": 0.5}, {"name": "dpo"})),
        *({"schedule": name} for name in ("linear", "constant")),
        {"seed": 1},
        {"max_grad_norm": None},
        {"max_length": 36},
    ],
    ids=str,
)
def test_each_setting_changes_the_run(lab, change):
    lab.train()
    usual = lab.losses
    lab.train(**change)
    assert abs(lab.losses[-1] - usual[-1]) > 1e-5


@pytest.mark.parametrize(("pairs", "batch_size"), [(2, 2), (20, 4), (190, 8), (2048, 128), (60_000, 128)])
def test_an_unset_batch_size_shrinks_for_a_small_dataset(pairs, batch_size):
    assert Schedule(np.arange(pairs), Training()).batch_size == batch_size


def test_each_epoch_sees_every_pair_once_in_a_new_order():
    schedule = Schedule(np.arange(10), Training(batch_size=4, epochs=2))
    epochs = [np.concatenate([schedule.batch(step) for step in steps]).tolist() for steps in ((1, 2, 3), (4, 5, 6))]
    assert schedule.steps == 6
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(10))
    assert epochs[0] != epochs[1]


def test_validation_runs_at_intervals_on_the_users_own_pairs(lab):
    rows = example_rows(30)
    trained = lab.train(rows[:20], validation=rows[19:], validate_every=2)
    assert [step for step, metrics in lab.host.steps.items() if "validation" in metrics] == [2, 4, 5]
    assert [record.prompt for record in trained.data.held_out_records()] == [row["prompt"] for row in rows[19:]]
    assert "1 of the validation_dataset's 11 prompts are also trained on" in lab.warnings["leaked_prompts"]


def test_pairs_that_the_prompt_origin_leaves_no_weight_are_reported(lab):
    lab.train([pair("z " * 200, "a", "b"), pair("q", "a", "b")], objective={"origin": "prompt"}, validation_fraction=0)
    assert "1 of 2 pairs with under 1%" in lab.warnings["faint_pairs"]


def test_a_dataset_of_which_nothing_fits_fails_with_the_reason(lab):
    with pytest.raises(NoUsableRowsError, match="20 prompt_exceeds_max_length"):
        lab.train(max_length=8)


@pytest.mark.parametrize("keep_cache", [True, False])
@pytest.mark.parametrize("settings", [{}, {"precision": "bf16"}, {"lora": {}}], ids=str)
def test_a_resumed_run_is_identical_to_an_unbroken_one(lab, tmp_path, settings, keep_cache):
    unbroken = lab.train(max_steps=10, **settings)
    losses, kept = lab.losses, {"checkpoints": tmp_path / "checkpoints"}
    with pytest.raises(Interrupted):
        lab.train(max_steps=10, host=kept | {"stop_after": 5}, **settings)
    if not keep_cache:
        lab.cache.values.clear()
    resumed = lab.train(max_steps=10, host=kept, **settings)
    assert list(lab.host.steps) == [6, 7, 8, 9, 10]
    assert lab.losses == losses[5:]
    assert resumed.result["held_out"] == unbroken.result["held_out"]
    assert_same_weights(resumed.folder, unbroken.folder)


@pytest.mark.parametrize("lora", [None, {"rank": 2}])
def test_a_checkpoint_exports_as_the_model_after_its_step(lab, tiny, tmp_path, lora):
    settings = {"schedule": "constant", "warmup_fraction": 0, "lora": lora}
    shorter, longer = lab.train(max_steps=2, **settings), lab.train(max_steps=4, checkpoint_every=2, **settings)
    export_checkpoint(longer.spec.training, tiny, None, lab.host.checkpoints / "2", tmp_path / "exported")
    assert_same_weights(tmp_path / "exported", shorter.folder)


def test_checkpoints_go_by_count_or_else_by_time(lab, monkeypatch):
    lab.train(max_steps=5, checkpoint_every=2)
    assert sorted(path.name for path in lab.host.checkpoints.iterdir()) == ["2", "4"]
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    lab.train(max_steps=3)
    assert sorted(path.name for path in lab.host.checkpoints.iterdir()) == ["1", "2"]


def test_a_checkpoint_that_cannot_be_stored_does_not_end_the_run(lab, tmp_path):
    (tmp_path / "file").touch()
    assert lab.train(checkpoint_every=3, host={"checkpoints": tmp_path / "file"}).result["steps"] == 4
    assert "could not be stored" in lab.events("warning")[-1]


def test_the_cache_serves_every_objective_that_needs_no_more_tokens(lab, tiny):
    rows = [pair(f"q{number}", "a b " * 40, "c d " * 40) for number in range(40)]

    def computed(model=tiny, precision="fp32", **objective):
        trained = lab.train(
            rows, model=model, precision=precision, objective=objective, validation_fraction=0, batch_size=20
        )
        return trained.result["reference_pairs_computed"]

    assert computed(gamma=0.9) == 40
    cold = lab.losses
    assert computed(gamma=0.9) == 0
    assert lab.losses == cold
    assert computed(gamma=0.8, beta=0.5, origin="prompt") == 0
    assert lab.losses[0] == pytest.approx(LN2, abs=1e-5)
    assert computed(name="dpo") == 40
    assert computed(gamma=0.99) == 0
    assert computed(precision="bf16") == 40
    assert computed(model=replace(tiny, version="other weights")) == 40
    rows[0] = pair("changed", "a", "b")
    assert computed() == reference.EXAMPLES_AN_ENTRY


def test_a_damaged_cache_entry_is_computed_again(lab):
    lab.train()
    losses = lab.losses
    for key, value in lab.cache.values.items():
        lab.cache.values[key] = value[:-4] + bytes(4)
    assert lab.train().result["reference_pairs_computed"] == 20
    assert lab.losses == losses


def test_the_reference_pass_resumes_midway(lab, monkeypatch):
    monkeypatch.setattr(reference, "_PASSES_AT_ONCE", 1)
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr("tests.support.runs.StoppingHost.stop_requested", lambda self: bool(self.cache.keys("reference")))
        lab.train(example_rows())
    assert lab.train(example_rows()).result["reference_pairs_computed"] == 100 - reference.EXAMPLES_AN_ENTRY


@pytest.mark.parametrize(("seed", "batch_size"), [(1, 1), (2, 3), (3, 16)])
def test_cached_scores_follow_their_pairs_through_any_order(lab, seed, batch_size):
    lab.train()
    lab.train(seed=seed, batch_size=batch_size, learning_rate=1e-30)
    assert lab.losses == pytest.approx([LN2] * len(lab.losses), abs=1e-5)


def test_a_separate_reference_gives_the_papers_loss(lab, tiny, tmp_path):
    other = replace(make_model(tmp_path / "other", "mistral", seed=1), field="reference_model")
    trained = lab.train(reference=other, objective={"tail_tolerance": 0})
    policy, frozen, data = load_plain(tiny.folder), load_plain(other.folder), trained.data
    first = d2po_loss(policy, frozen, [data.corpus[index] for index in data.schedule.batch(1)], 0.98, 0.1)
    assert lab.losses[0] == pytest.approx(first.item(), abs=1e-5)
    last = d2po_loss(load_plain(trained.folder), frozen, [data.corpus[index] for index in data.held_out], 0.98, 0.1)
    assert trained.result["held_out"]["after"]["loss"] == pytest.approx(last.item(), abs=1e-5)
    assert_reported(held_out_scores(trained, tiny.folder), trained.result["held_out"]["before"])

    tokenizer = make_tokenizer()
    tokenizer.add_tokens(["unheard of"])
    tokenizer.save_pretrained(other.folder)
    with pytest.raises(InvalidSpecError, match="another vocabulary"):
        lab.train(reference=other)


def test_bf16_keeps_small_updates_in_fp32_master_weights(lab, tmp_path):
    source = make_model(tmp_path / "model", dtype=torch.bfloat16)
    start, changes = weights(source.folder), []
    for precision in ("fp32", "bf16"):
        trained = lab.train(
            model=source, precision=precision, export_precision="fp32", learning_rate=5e-7, max_steps=20
        )
        changes.append(torch.cat([(value - start[name]).flatten() for name, value in weights(trained.folder).items()]))
    first = lab.host.steps[1]
    assert [first["loss"], first["reward_chosen"], first["reward_rejected"]] == pytest.approx([LN2, 0, 0], abs=0.01)
    assert (changes[1] - changes[0]).norm() < 0.2 * changes[0].norm()


def test_a_bf16_run_exports_the_bf16_weights_that_it_scored(lab):
    trained = lab.train(precision="bf16")
    assert {value.dtype for value in weights(trained.folder).values()} == {torch.bfloat16}
    assert load_plain(trained.folder, "auto").dtype == torch.bfloat16
    assert_reported(held_out_scores(trained, trained.folder), trained.result["held_out"]["after"], 0.02)


def test_offloading_the_optimizer_changes_no_result(lab):
    lab.train()
    losses = lab.losses
    lab.train(offload_optimizer=True)
    assert lab.losses == pytest.approx(losses, abs=1e-6)


@pytest.mark.parametrize("lora", [None, {}])
@pytest.mark.parametrize("family", ["llama", "gemma2", "qwen3_moe", "lfm2"])
def test_bf16_on_one_device_is_what_fsdp_computes(lab, tmp_path, family, lora):
    settings = {"model": make_model(tmp_path / "model", family), "precision": "bf16", "lora": lora, "max_steps": 3}
    own, sharded = (lab.train(**settings, export_precision="fp32", offload_optimizer=each) for each in (False, True))
    assert_same_weights(own.folder, sharded.folder)


def test_an_infinite_gradient_fails_the_run_before_any_update(lab, monkeypatch):
    accumulate = Engine.accumulate

    def poisoned(self, *arguments):
        notes = accumulate(self, *arguments)
        next(self.scorer.parameters()).grad[0] = math.inf
        return notes

    monkeypatch.setattr(Engine, "accumulate", poisoned)
    with pytest.raises(NonFiniteError, match="grad_norm was inf at step 1"):
        lab.train()


def test_weights_broken_by_the_last_update_are_not_exported(lab):
    with pytest.raises(NonFiniteError, match=r"Lower training\.learning_rate"):
        lab.train(max_steps=1, learning_rate=1e30, validation_fraction=0)
    assert not (lab.host.scratch / "model").exists()


def test_a_model_with_missing_weights_is_refused(lab, tmp_path):
    source = make_model(tmp_path / "model")
    partial = {name: value.clone() for name, value in weights(source.folder).items() if "layers.1.mlp" not in name}
    save_file(partial, source.folder / "model.safetensors")
    with pytest.raises(UnsupportedModelError, match="lacks 3 weights"):
        lab.train(model=source)


def test_decoding_defaults_that_transformers_refuses_to_save_are_exported_as_they_were(lab, tmp_path):
    source = make_model(tmp_path / "model")
    (source.folder / "generation_config.json").write_text('{"temperature": 0.6, "do_sample": false}')
    for lora in (None, {"merge": True}):
        assert load_plain(lab.train(model=source, lora=lora, max_steps=1).folder).generation_config.temperature == 0.6
