from collections import Counter

import numpy as np
import pytest
import torch

from d2po_core.data.example import as_tokens
from d2po_core.data.records import Record
from d2po_core.errors import EvaluationFailedError
from d2po_core.generation import batching, slots
from d2po_core.generation.batching import Request, continue_in_slots
from d2po_core.generation.model_writer import ModelWriter
from d2po_core.generation.writers import Prompt
from d2po_core.host import Recorder
from d2po_core.judging.replies import Replies
from d2po_core.models.loading import load_encoder, load_model
from d2po_core.models.local import LocalModel
from tests.support.layouts import said
from tests.support.plain import load_plain
from tests.support.replies import MemoryReplyStore
from tests.support.tiny import CHATML, FAMILIES, VOCABULARY, make_model


@torch.no_grad()
def greedy(model, prompt, count, stops=()):
    tokens = list(prompt)
    while len(tokens) < len(prompt) + count and not (len(tokens) > len(prompt) and tokens[-1] in stops):
        tokens.append(model(torch.tensor([tokens])).logits[0, -1].argmax().item())
    return tokens[len(prompt) :]


@pytest.mark.parametrize("family", FAMILIES)
def test_each_answer_is_its_prompts_own_greedy_one_as_slots_are_reused(tmp_path, monkeypatch, family):
    monkeypatch.setattr(slots, "_GROWTH", 3)
    monkeypatch.setattr(slots, "_KEYS_A_CALL", {"cpu": 5})
    monkeypatch.setattr(batching, "_PROMPT_TOKENS_AT_ONCE", 7)
    source, random = make_model(tmp_path, family), np.random.default_rng(0)
    shapes = [(20, 3), (0, 14), (9, 1), (15, 12), (4, 6), (9, 9), (2, 2)]
    requests = [
        Request(as_tokens([7, 8, *random.integers(VOCABULARY, size=length)]), count) for length, count in shapes
    ]
    plain, model = load_plain(source.folder), load_model(source, torch.float64)
    model.set_experts_implementation("eager")
    stops = {greedy(plain, requests[3].prompt.tolist(), 5)[-1]}
    expected = {
        index: greedy(plain, each.prompt.tolist(), each.max_new_tokens, stops) for index, each in enumerate(requests)
    }
    assert dict(continue_in_slots(model, requests, stops, slots=3)) == expected


def test_samples_follow_the_models_distribution_and_their_seed_alone(tiny):
    model, prompt = load_model(tiny, torch.float64), as_tokens([5, 6, 7])
    with torch.no_grad():
        chances = (model(torch.tensor([[5, 6, 7]])).logits[0, -1] / 0.3).softmax(0)
    counts = Counter(
        tokens[0] for _, tokens in continue_in_slots(model, [Request(prompt, 1, 0.3, seed) for seed in range(2000)], ())
    )
    assert [counts[int(token)] / 2000 for token in chances.topk(3).indices] == pytest.approx(
        chances.topk(3).values.tolist(), abs=0.035
    )
    requests = [Request(prompt, 6, 1.0, seed) for seed in range(4)]
    together = dict(continue_in_slots(model, requests, ()))
    assert together == dict(continue_in_slots(model, requests, (), slots=1))
    assert len(set(map(tuple, together.values()))) == 4


@pytest.mark.parametrize("family", ["llama", "lfm2"])
def test_a_writer_uses_trainings_tokens_and_no_decoding_of_the_models_own(tmp_path, family):
    source = make_model(tmp_path, family, max_position_embeddings=64)
    (tmp_path / "generation_config.json").write_text('{"repetition_penalty": 5.0, "do_sample": true}')
    encoder, replies = load_encoder(source), Replies(MemoryReplyStore(), Recorder())
    records = [Record(line=0, prompt=[said("user", text)], responses=[]) for text in ("a", "b c", "z " * 99)]
    expected = [greedy(load_plain(tmp_path), encoder.prompt_tokens(record).tolist(), 8) for record in records[:2]]
    encoder.turn_end = expected[0][3]
    writer, prompts = (
        ModelWriter(LocalModel(source, "fp32", tmp_path), encoder),
        [Prompt("p", each, 8) for each in records],
    )
    answers = writer.answer(prompts[:2], replies)
    for answer, tokens in zip(answers, expected, strict=True):
        kept = tokens[: tokens.index(encoder.turn_end)] if encoder.turn_end in tokens else tokens
        assert (answer.text, answer.cut_off) == (
            encoder.tokenizer.decode(kept, skip_special_tokens=True).strip(),
            len(kept) == 8,
        )
    (tmp_path / "model.safetensors").unlink()
    assert writer.answer(prompts[:2], replies) == answers
    with pytest.raises(EvaluationFailedError, match="fills the context"):
        writer.answer(prompts, replies)


def test_a_template_without_system_turns_gets_that_text_in_the_first_question(tmp_path):
    refusing = "{{ raise_exception('not so') if messages[0].role != 'user' }}" + CHATML
    source, replies = make_model(tmp_path, template=refusing), Replies(MemoryReplyStore(), Recorder())
    writer = ModelWriter(LocalModel(source, "fp32", tmp_path), load_encoder(source))

    def answer(*turns):
        return writer.answer([Prompt("p", Record(line=0, prompt=turns, responses=[]), 4)], replies)

    assert answer(said("system", "Be brief."), said("user", "Hi")) == answer(said("user", "Be brief.\n\nHi"))
    assert replies.recalled["generating"] == 1
    with pytest.raises(EvaluationFailedError, match="refuses prompt p: not so"):
        answer(said("tool", "4"))
