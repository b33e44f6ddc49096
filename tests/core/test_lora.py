import json
import math

import pytest
import torch
from bitsandbytes.functional import dequantize_4bit, quantize_4bit
from peft import LoraConfig, PeftModel, get_peft_model

from d2po_core.engine.lora import fuse_adapters
from d2po_core.errors import InvalidSpecError
from d2po_core.models.sources import ModelSource
from tests.support.plain import load_plain, mean_scores, token_scores
from tests.support.runs import weights
from tests.support.tiny import make_model, make_tokenizer

LN2 = math.log(2)


def assert_scores(model, trained, moment, tolerance=1e-5):
    reported = trained.result["held_out"][moment]
    scores = mean_scores(model, make_tokenizer(), trained.data.held_out_records()).mean(0).tolist()
    assert scores == pytest.approx([reported["logp_chosen"], reported["logp_rejected"]], abs=tolerance)


def with_adapter(base, folder):
    return PeftModel.from_pretrained(load_plain(base.folder, torch.float32), folder).eval()


def make_adapter(base, folder, **options):
    """An adapter that already changes the model, as one from supervised tuning would."""
    config = LoraConfig(r=4, target_modules=["q_proj", "up_proj"], init_lora_weights=False, lora_dropout=0.5, **options)
    get_peft_model(load_plain(base.folder, torch.float32), config).save_pretrained(folder)
    return ModelSource(str(folder), folder, "adapter", base=base)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 0.03)])
def test_the_artifact_is_an_fp32_adapter_that_names_its_base(lab, tiny, precision, tolerance):
    hub_model = ModelSource("org/tiny", tiny.folder, "0" * 40)
    trained = lab.train(model=hub_model, lora={"rank": 4}, precision=precision, learning_rate=1e-2, epochs=2)
    config = json.loads((trained.folder / "adapter_config.json").read_text())
    assert (config["base_model_name_or_path"], config["revision"], config["r"]) == ("org/tiny", "0" * 40, 4)
    assert {(value.dtype, "lora_" in name) for name, value in weights(trained.folder).items()} == {
        (torch.float32, True)
    }
    assert lab.losses[0] == pytest.approx(LN2, abs=tolerance)
    assert lab.losses[-1] < 0.5
    assert_scores(with_adapter(tiny, trained.folder), trained, "after", tolerance)


def test_the_rate_rises_for_lora(lab):
    assert lab.train(lora={}, learning_rate=None, max_steps=1).spec.training.learning_rate == 5e-6


def test_a_merged_model_stays_fp32_even_on_a_bf16_base(lab, tmp_path):
    trained = lab.train(model=make_model(tmp_path / "model", dtype=torch.bfloat16), lora={"merge": True})
    merged = load_plain(trained.folder, "auto")
    assert merged.dtype == torch.float32
    assert_scores(merged, trained, "after")


@pytest.mark.parametrize("lora", [{}, None], ids=["as an adapter", "with all weights"])
def test_continuing_an_adapter_takes_the_adapted_model_as_reference(lab, tiny, tmp_path, lora):
    adapter = make_adapter(tiny, tmp_path / "adapter")
    lab.train()  # the base's scores are in the cache, and must not be taken
    trained = lab.train(model=adapter, lora=lora)
    assert lab.losses[0] == pytest.approx(LN2, abs=1e-5)
    assert_scores(with_adapter(tiny, adapter.folder), trained, "before")
    assert_scores(load_plain(trained.folder) if lora is None else with_adapter(tiny, trained.folder), trained, "after")


def test_an_adapter_with_a_trained_head_leaves_the_reference_as_it_was(lab, tmp_path):
    base = make_model(tmp_path / "model", tie_word_embeddings=False)
    adapter = make_adapter(base, tmp_path / "adapter", modules_to_save=["lm_head"])
    trained = lab.train(model=adapter, lora={})
    assert lab.events("slow_path")
    assert_scores(with_adapter(base, adapter.folder), trained, "before")
    assert_scores(with_adapter(base, trained.folder), trained, "after")


def test_settings_that_do_not_fit_the_model_are_refused(lab, tiny, tmp_path):
    with pytest.raises(InvalidSpecError, match="no module named k_porj"):
        lab.train(lora={"target_modules": ["q_proj", "k_porj"]})
    with pytest.raises(InvalidSpecError, match="whose rank is 4"):
        lab.train(model=make_adapter(tiny, tmp_path / "adapter"), lora={"rank": 8})


def test_qlora_trains_against_its_own_quantised_reference(lab, tmp_path):
    source = make_model(tmp_path / "model", hidden_size=64, head_dim=16)
    whole = lab.train(model=source, lora={}, max_steps=1).result["held_out"]["before"]
    trained = lab.train(model=source, lora={"quantize": "nf4"}, learning_rate=1e-2, epochs=2)
    assert trained.result["held_out"]["before"]["logp_chosen"] != pytest.approx(whole["logp_chosen"], abs=1e-3)
    assert lab.losses[0] == pytest.approx(LN2, abs=1e-4)
    assert lab.losses[-1] < 0.5


def test_qlora_learns_what_lora_learns_on_the_rounded_weights(lab, tmp_path, monkeypatch):
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: True)  # where it has a kernel for inference
    source = make_model(tmp_path / "model", hidden_size=64, intermediate_size=128, head_dim=16)
    model = load_plain(source.folder, torch.float32)
    for weight in model.model.layers.parameters():
        if weight.ndim > 1:
            weight.data = dequantize_4bit(*quantize_4bit(weight.data, quant_type="nf4"))
    model.save_pretrained(source.folder)

    def figures(**lora):
        lab.train(model=source, lora=lora, max_steps=3)
        return [step[name] for step in lab.host.steps.values() for name in ("loss", "grad_norm")]

    assert figures(quantize="nf4") == pytest.approx(figures(), rel=1e-3)


@pytest.mark.parametrize("variant", [{}, {"use_rslora": True}, {"use_dora": True}])
def test_fused_adapters_give_pefts_own_scores_and_gradients(tiny, variant):
    config = LoraConfig(r=4, lora_alpha=12, target_modules="all-linear", init_lora_weights=False, **variant)
    model = get_peft_model(load_plain(tiny.folder), config).double()

    def loss_and_gradients():
        loss = token_scores(model, [([1, 5, 9], [7, 8]), ([3], [4, 4, 6])])[0].sum()
        return loss, torch.autograd.grad(loss, [weight for weight in model.parameters() if weight.requires_grad])

    expected = loss_and_gradients()
    fuse_adapters(model)
    assert any("forward" in vars(layer) for layer in model.modules()) != ("use_dora" in variant)
    torch.testing.assert_close(loss_and_gradients(), expected, rtol=1e-5, atol=1e-6)
