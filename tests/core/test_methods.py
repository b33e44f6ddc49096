"""Whole runs of each objective."""

import json
import math

import numpy as np
import pytest
import torch
from datasets import Dataset
from transformers import AutoTokenizer
from trl import DPOConfig, DPOTrainer, KTOConfig, KTOTrainer

from d2po_core.data.templates import BUILT_IN_TEMPLATES
from d2po_core.errors import Interrupted, NoUsableRowsError
from d2po_core.specs.objectives import OBJECTIVE_NAMES
from tests.support.plain import load_plain
from tests.support.tiny import example_rows, make_model, make_tokenizer, pair

LN2 = math.log(2)
FIRST_LOSSES = {"d2po": LN2, "dpo": LN2, "sampo": LN2, "plackett_luce": LN2, "ipo": 25, "kto": 0.5}
TRL_OPTIONS = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": "none"}


def unpaired(rows):
    sides = (("chosen", True), ("rejected", False))
    return [{"prompt": row["prompt"], "completion": row[side], "label": label} for row in rows for side, label in sides]


def ranked(rows):
    return [
        {"prompt": row["prompt"], "responses": [row["chosen"], "Good question! Hm.", row["rejected"]]} for row in rows
    ]


@pytest.fixture(scope="module")
def other(model_root):
    return make_model(model_root / "a-reference", seed=1)


@pytest.mark.parametrize("name", OBJECTIVE_NAMES)
def test_the_loss_starts_where_it_must_and_does_not_depend_on_the_packing(lab, name):
    lab.train(objective={"name": name}, batch_size=5)
    packed = [figure for step in lab.host.steps.values() for figure in (step["loss"], step["grad_norm"])]
    if name in FIRST_LOSSES:
        assert packed[0] == pytest.approx(FIRST_LOSSES[name], abs=1e-4)
    assert (
        lab.train(objective={"name": name}, batch_size=5, host={"memory_failures": 3}).result["plan"]["token_budget"]
        == 128
    )
    assert [
        figure for step in lab.host.steps.values() for figure in (step["loss"], step["grad_norm"])
    ] == pytest.approx(packed, rel=1e-3)


@pytest.mark.parametrize("name", OBJECTIVE_NAMES)
def test_a_long_answer_cut_beside_a_short_one_trains(lab, name):
    rows = [pair("a", "z " * 50, "b"), pair("c", "d", "y " * 50), pair("x " * 50, "b", "c")]
    trained = lab.train(rows, objective={"name": name}, max_length=32, validation_fraction=0)
    assert trained.result["data"]["training_pairs"] == 2
    assert 0 < lab.host.steps[1]["grad_norm"] < math.inf


@pytest.mark.parametrize("name", ["sampo", "kto"])
def test_objectives_with_draws_or_baselines_resume_identically(lab, tmp_path, name):
    lab.train(objective={"name": name})
    losses, kept = lab.losses, {"checkpoints": tmp_path / "checkpoints"}
    with pytest.raises(Interrupted):
        lab.train(objective={"name": name}, host=kept | {"stop_after": 2})
    lab.train(objective={"name": name}, host=kept)
    assert lab.losses == losses[2:]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"name": "ipo"}, {"loss_type": ["ipo"]}),
        ({"name": "dpo", "nll_weight": 0.5}, {"loss_type": ["sigmoid", "sft"], "loss_weights": [1, 0.5]}),
        ({"name": "sft"}, {"loss_type": ["sft"]}),
    ],
    ids=["ipo", "nll", "sft"],
)
def test_an_update_has_trls_loss(lab, tiny, other, tmp_path, ours, theirs):
    data = lab.train(objective=ours, reference=None if ours["name"] == "sft" else other, max_steps=1).data
    trainer = DPOTrainer(
        *(load_plain(source.folder, torch.float32) for source in (tiny, other)),
        args=DPOConfig(output_dir=tmp_path, **TRL_OPTIONS, **theirs),
        train_dataset=Dataset.from_list([pair("a", "b", "c")]),
        processing_class=make_tokenizer(),
    )
    parts = ([example.prompt, *example.responses] for example in map(data.corpus.__getitem__, data.schedule.batch(1)))
    rows = [
        dict(zip(("prompt_ids", "chosen_ids", "rejected_ids"), map(np.ndarray.tolist, each), strict=True))
        for each in parts
    ]
    expected = trainer.compute_loss(trainer.model.eval(), trainer.data_collator(rows)).item()
    assert lab.losses[0] == pytest.approx(expected, rel=1e-5)


def test_kto_has_trls_loss_on_the_same_mismatched_rows(lab, tiny, tmp_path):
    rows, weights = unpaired(example_rows(3))[:5], {"desirable_weight": 1.5, "undesirable_weight": 0.7}
    tuned = lab.train(objective={"name": "sft"}, learning_rate=1e-3)
    policy = type(tiny)("tuned", tuned.folder, "tuned")
    data = lab.train(
        rows, model=policy, reference=tiny, objective={"name": "kto"} | weights, validation_fraction=0, batch_size=5
    ).data
    assert lab.host.steps[1]["kl_baseline"] > 1
    trainer = KTOTrainer(
        *(load_plain(source.folder, torch.float32) for source in (policy, tiny)),
        args=KTOConfig(output_dir=tmp_path, **TRL_OPTIONS, **weights),
        train_dataset=Dataset.from_list(rows),
        processing_class=make_tokenizer(),
    )
    batch = [
        {
            "prompt_ids": data.corpus[index].prompt.tolist(),
            "completion_ids": data.corpus[index].responses[0].tolist(),
            "KL_completion_ids": data.corpus[data.mismatched(index)].responses[0].tolist(),
            "label": row["label"],
        }
        for index, row in enumerate(rows)
    ]
    expected = trainer.compute_loss(trainer.model.eval(), trainer.data_collator(batch)).item()
    assert lab.losses[0] == pytest.approx(expected, rel=1e-4)


def test_kto_learns_from_unpaired_rows_in_batches_of_three_and_one(lab):
    rows = unpaired(example_rows(20))
    trained = lab.train(rows[:31], validation=rows[32:], objective={"name": "kto"}, batch_size=3, learning_rate=3e-3)
    assert [lab.host.steps[step]["pairs"] for step in (1, 11)] == [3, 1]
    assert lab.losses[0] == pytest.approx(0.5, abs=1e-5)
    assert trained.result["held_out"]["after"]["loss"] < 0.48
    with pytest.raises(NoUsableRowsError, match="40 unpaired_needs_kto"):
        lab.train(rows)
    with pytest.raises(NoUsableRowsError, match="share one prompt"):
        lab.train(rows[:2], objective={"name": "kto"})


@pytest.mark.parametrize(
    ("objective", "first_loss"),
    [
        ({"name": "plackett_luce"}, math.log(6)),
        ({"name": "plackett_luce", "top_m": 1}, math.log(3)),
        ({"lists": "all_pairs"}, LN2),
    ],
)
def test_a_whole_list_is_learned_with_one_pass_over_its_prompt(lab, objective, first_loss):
    trained = lab.train(ranked(example_rows(20)), objective=objective, learning_rate=3e-3)
    examples = [trained.data.corpus[index] for index in trained.data.schedule.batch(1)]
    assert lab.host.steps[1]["tokens"] == sum(len(each.prompt) + sum(each.lengths) for each in examples)
    assert {len(each.responses) for each in examples} == {3}
    assert lab.losses[0] == pytest.approx(first_loss, abs=1e-5)
    assert trained.result["held_out"]["after"]["loss"] < 0.9 * first_loss


def test_best_against_worst_is_the_run_on_those_pairs(lab):
    lab.train()
    losses = lab.losses
    lab.train(ranked(example_rows(20)))
    assert lab.losses == losses


@pytest.mark.parametrize("decay", ["head", "linear", "power_law"])
def test_cutting_a_shape_that_depends_on_the_length_keeps_its_gradient(lab, decay):
    rows, firsts = [pair(f"q{number}", "a b " * 30, "c d " * 20) for number in range(4)], []
    for tolerance in (0, 0.01):
        objective = {"decay": decay, "gamma": 2 if decay == "power_law" else 0.5, "tail_tolerance": tolerance}
        data = lab.train(rows, objective=objective, validation_fraction=0).data
        firsts.append(lab.host.steps[1])
    assert firsts[1]["grad_norm"] == pytest.approx(firsts[0]["grad_norm"], rel=0.01)
    assert firsts[1]["tokens"] < sum(data.corpus[index].size for index in range(4))


def test_gamma_above_one_warns_and_does_not_overflow(lab):
    rows = [pair(f"q{number}", "a b " * 400, "c d " * 400) for number in range(4)]
    lab.train(rows, objective={"gamma": 2}, batch_size=2, validation_fraction=0, max_grad_norm=None)
    assert "gamma_above_one" in lab.warnings
    assert 1e9 < lab.host.steps[1]["grad_norm"] < math.inf


@pytest.mark.parametrize("objective", [{"name": "dpo", "beta": 0.001}, {"name": "simpo", "beta": 0.1}])
def test_a_collapsing_chosen_likelihood_is_reported_once(lab, tiny, objective):
    tuned = type(tiny)("tuned", lab.train(objective={"name": "sft"}, learning_rate=1e-2, epochs=10).folder, "tuned")
    lab.train(model=tuned, objective=objective, learning_rate=1e-5)
    assert "chosen_likelihood_collapse" not in lab.warnings
    lab.train(model=tuned, objective=objective, learning_rate=0.1, epochs=2)
    assert sum("collapsing" in message for message in lab.events("warning")) == 1


def test_a_named_template_holds_for_training_and_the_exported_model(lab, tmp_path):
    base = make_model(tmp_path / "base", template=None, eos_token_id=0)
    trained = lab.train(model=base, chat_template=BUILT_IN_TEMPLATES["plain"], max_steps=1)
    tokenizer, row = AutoTokenizer.from_pretrained(trained.folder), example_rows(1)[0]
    prompt = tokenizer.apply_chat_template(row["prompt"], add_generation_prompt=True)["input_ids"]
    assert trained.data.corpus[0].prompt.tolist() == prompt
    assert tokenizer.decode(prompt) == f"<s>User:\n{row['prompt'][0]['content']}\n\nAssistant:\n"
    stops = json.loads((trained.folder / "generation_config.json").read_text())["eos_token_id"]
    assert stops == [trained.data.corpus[0].responses[0][-1], 0]


@pytest.mark.parametrize(("text_format", "resolved"), [("auto", "raw"), ("raw", "raw"), ("chat", "chat")])
def test_the_spec_decides_how_plain_strings_are_read(lab, text_format, resolved):
    rows = [{"prompt": f"{number} is", "chosen": " good", "rejected": " bad"} for number in range(5)]
    trained = lab.train(rows, spec={"text_format": text_format})
    assert (make_tokenizer().decode(trained.data.corpus[0].prompt.tolist()) == "0 is") == (resolved == "raw")
    assert (trained.spec.text_format, "text_format_inferred" in lab.warnings) == (resolved, text_format == "auto")
