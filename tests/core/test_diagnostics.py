import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from d2po_core.data.records import read_records
from d2po_core.diagnostics.analysis import analyze
from d2po_core.diagnostics.preview import Previewer
from d2po_core.host import Recorder
from d2po_core.specs import AnalyzeSpec, TrainSpec
from d2po_core.training.inputs import Inputs
from tests.support.plain import d2po_loss, load_plain, token_scores
from tests.support.runs import QUICK
from tests.support.tiny import example_rows, make_model, pair

AWKWARD = [
    *(pair(f"q{number}", "a b " * 30, "c") for number in range(8)),
    pair("late", "z " * 40 + "a a", "z " * 40 + "b"),
    pair("x " * 200, "a", "b"),
    pair("long", "a " * 200, "b"),
]


@pytest.fixture
def preview(lab, tmp_path):
    source = make_model(tmp_path / "no-weights")
    (source.folder / "model.safetensors").unlink()

    def run(rows, validation=None, objective=None, options=None, **training):
        spec = TrainSpec(model="m", dataset="d", objective=objective or {}, training=QUICK | training)
        inputs = Inputs(source, lab.records(rows), validation and lab.records(validation))
        return Previewer(tmp_path, **{"has_gpus": False} | (options or {})).run(spec, inputs)

    return run


@pytest.mark.parametrize("objective", [{"gamma": 0.8}, {"name": "sft"}, {"name": "dpo"}], ids=str)
def test_a_preview_foretells_the_job_without_any_weights(lab, preview, objective):
    settings = {"validation": AWKWARD[:2], "objective": objective, "max_length": 128, "epochs": 2}
    shown, trained = preview(AWKWARD, **settings), lab.train(AWKWARD, **settings)
    assert (shown["data"], shown["steps"]) == (trained.result["data"], trained.result["steps"])
    assert shown["resolved_spec"] == trained.spec.model_dump(mode="json")
    assert shown["tokens"]["training"] == sum(step["tokens"] for step in lab.host.steps.values())
    assert [warning["message"] for warning in shown["warnings"]] == lab.events("warning")


def test_what_a_preview_finds(preview):
    shown = preview(AWKWARD, AWKWARD[:2], {"gamma": 0.8}, max_length=128)
    data = shown["data"]
    assert data["skipped"] == {"prompt_exceeds_max_length": {"count": 1, "lines": [10]}}
    assert data["altered"] == {"response_truncated": {"count": 1, "lines": [11]}}
    assert (data["faint_share"], data["endings_missed_share"], data["length_bias"]["chosen_longer_share"]) == (
        0.1,
        1,
        1,
    )
    assert data["leaked_prompts"] == {"count": 2, "of": 2, "lines": [1, 2]}
    codes = ["rows_skipped", "rows_altered", "leaked_prompts", "faint_pairs", "endings_missed", "length_bias"]
    assert [warning["code"] for warning in shown["warnings"]] == codes
    sample = shown["samples"][0]
    chosen, rejected = (response["tokens"] for response in sample["responses"])
    assert (
        "".join(token["text"] for token in sample["prompt"])
        == "<|im_start|>user\nq0<|im_end|>\n<|im_start|>assistant\n"
    )
    assert [(token["text"], token["weight"]) for token in rejected] == [("c", 1), ("<|im_end|>", 0.8)]
    assert sum(token["computed"] for token in chosen) == math.ceil(math.log(0.01, 0.8)) < len(chosen)


def test_clean_data_gets_no_warning(preview):
    assert preview([pair(f"q{number}", "a b", "b a") for number in range(20)])["warnings"] == []


def test_a_large_file_is_sampled_and_scaled_but_searched_whole_for_leaks(preview):
    rows = [pair(f"q{number:03}", "a", "b") for number in range(400)]
    whole, sampled = (preview(rows, rows[1:2], options={"max_rows": most}, batch_size=None) for most in (400, 40))
    assert (sampled["rows"], sampled["rows_examined"], sampled["data"]["leaked_prompts"]["count"]) == (400, 40, 1)
    assert (sampled["steps"], sampled["resolved_spec"]) == (whole["steps"], whole["resolved_spec"])
    assert sampled["tokens"] == pytest.approx(whole["tokens"], rel=0.05)


def test_memory_counts_weights_and_their_optimiser_state(preview, tiny):
    parameters = load_plain(tiny.folder).num_parameters()
    full, lora = (
        preview(example_rows(9), lora=lora)["memory"] for lora in (None, {"rank": 1, "target_modules": ["q_proj"]})
    )
    assert (full["weights_bytes"], lora["weights_bytes"]) == (16 * parameters, 4 * parameters + 16 * 2 * (32 + 32))
    assert full["weights_bytes"] < full["least_bytes"] < full["usual_bytes"]


@pytest.mark.parametrize(("free", "precision", "codes"), [(2**40, "fp32", []), (2**10, "bf16", ["rounding_noise"])])
def test_an_analysis_shuns_bf16_while_both_models_fit(lab, tiny, tmp_path, monkeypatch, free, precision, codes):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    monkeypatch.setattr("d2po_core.diagnostics.analysis.free_bytes", lambda _: free)
    spec = AnalyzeSpec(kind="analyze", model="m", reference_model="r", dataset="d")
    inputs, reporter = Inputs(tiny, lab.records(example_rows(2)), reference=tiny), Recorder()
    assert analyze(spec, inputs, tmp_path, reporter)[0].precision == precision
    assert [event["code"] for event in reporter.events] == codes


def test_an_analysis_equals_its_plain_statement(lab, tiny, tmp_path):
    rows = example_rows(12)
    trained = lab.train(rows, learning_rate=1e-2, validation_fraction=0)
    spec = AnalyzeSpec(
        kind="analyze", model="m", reference_model="r", dataset="d", precision="fp32", objective={"gamma": 0.7}
    )
    inputs = Inputs(replace(tiny, folder=trained.folder), lab.records(rows), reference=tiny)
    _, found = analyze(spec, inputs, tmp_path, Recorder())
    assert found["pairs"] == len(list(read_records(inputs.records))) == 12

    examples, models = (
        [trained.data.corpus[index] for index in range(12)],
        [load_plain(f) for f in (trained.folder, tiny.folder)],
    )
    sequences = [(each.prompt.tolist(), response.tolist()) for each in examples for response in each.responses]
    with torch.no_grad():
        (policy, t), (reference, _) = (token_scores(model, sequences) for model in models)
        second = [
            [model(torch.tensor([[*p, r[0]]])).logits[0, -1].log_softmax(0) for model in models] for p, r in sequences
        ]
        losses = [d2po_loss(*models, examples, gamma, 0.1).item() for gamma in (1, 0.7)]
    by_position = found["by_position"]
    assert by_position["responses"] == torch.bincount(t[t >= 0]).tolist()
    assert by_position["kl"][1] == pytest.approx(
        np.mean([(own.exp() * (own - other)).sum() for own, other in second]), rel=1e-3
    )
    for name, scores in (("probability", policy), ("reference_probability", reference)):
        assert by_position[name][:9] == pytest.approx(
            [scores[t == place].exp().mean().item() for place in range(9)], rel=1e-3
        )
    totals = (reference * (t >= 0)).sum(1)
    assert found["reference_margin"]["mean"] == pytest.approx((totals[1::2] - totals[::2]).mean().item(), rel=1e-4)
    assert sum(found["reference_margin"]["counts"]) == 12
    bins = found["loss_by_length_gap"]
    assert [
        sum(each[name] * each["pairs"] for each in bins) / 12 for name in ("dpo_loss", "d2po_loss")
    ] == pytest.approx(losses, rel=1e-3)
    assert bins[0]["gap_from"] == min(each.lengths[0] - each.lengths[1] for each in examples)


def test_a_preview_shows_text_in_any_script_as_it_is(preview):
    [sample] = preview([pair("日本語は?", "はい 🙂", "いいえ")], validation_fraction=0)["samples"]
    texts = ["".join(token["text"] for token in each["tokens"]) for each in sample["responses"]]
    assert texts == ["はい 🙂<|im_end|>", "いいえ<|im_end|>"]
