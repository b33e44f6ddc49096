import pytest
import torch

from d2po_core.data.layouts import read_candidates
from d2po_core.errors import EvaluationFailedError
from d2po_core.evaluation.generation import Answer, generate_answers
from d2po_core.evaluation.judges import JudgeServer, Question
from d2po_core.evaluation.local_judge import LocalJudge
from d2po_core.evaluation.pairwise import judge_answers
from d2po_core.evaluation.server_judge import ServerJudge
from d2po_core.evaluation.statistics import wilson_interval
from d2po_core.host import LocalHost
from d2po_core.models.loading import load_encoder, load_model
from tests.support.judge_server import JUDGE_KEY
from tests.support.tiny import pair

SHORT_IS_BETTER = [
    read_candidates(pair(f"Is {number} {'very ' * number}odd?", "Short.", "Wordier."), {}).to_record(1)
    for number in range(20)
]


@pytest.fixture
def judged(judges, tmp_path):
    def run(model, answers, labelled=SHORT_IS_BETTER, key=JUDGE_KEY):
        judge = ServerJudge(JudgeServer(base_url=judges.url, model=model, api_key=key))
        trained, base = ([Answer(text, len(text), False) for text in side] for side in zip(*answers, strict=True))
        return judge_answers(
            judge, SHORT_IS_BETTER[: len(answers)], trained, base, labelled, LocalHost(tmp_path, tmp_path)
        )

    return run


def test_a_sound_judge_gives_a_win_rate_with_its_interval(judged):
    result, rows = judged("likes-short", [("a", "bbb")] * 14 + [("bbb", "a")] * 4 + [("a", "b"), ("same", "same")])
    assert result["win_rate"] == 75
    assert result["win_rate_interval"] == pytest.approx([53.13, 88.81], abs=0.01)
    assert [row["score"] for row in rows] == [1] * 14 + [0] * 4 + [0.5] * 2
    assert (result["identical_answers"], result["verdicts"], result["failed_verdicts"]) == (1, 2 * (19 + 20), 0)
    assert (result["order_agreement"]["rate"], result["label_agreement"]["rate"]) == (1, 1)
    assert [result["lengths"][side]["mean_characters"] for side in ("trained", "base")] == [1.55, 2.55]
    assert (result["judge_better_than_chance"], result["warnings"]) == (True, [])


def test_a_judge_that_goes_by_position_is_called_no_better_than_chance(judged):
    result, _ = judged("likes-first", [("a", "bbb")] * 20)
    assert (result["win_rate"], result["order_agreement"]["rate"], result["judge_better_than_chance"]) == (50, 0, False)
    assert "no better than chance" in result["warnings"][0]


def test_so_is_a_consistent_judge_that_misses_the_labels(judged):
    mixed = SHORT_IS_BETTER[:10] + [read_candidates(pair("q", "a longer answer", "short"), {}).to_record(1)] * 10
    result, _ = judged("likes-short", [("a", "bbb")] * 20, mixed)
    assert (result["order_agreement"]["rate"], result["judge_better_than_chance"]) == (1, False)
    assert "the held-out labels 50%" in result["warnings"][0]


def test_failed_verdicts_are_counted_and_are_neither_ties_nor_losses(judged):
    result, rows = judged("unsure", [("a", "bbb"), ("a", "hard"), ("long", "a")], labelled=[])
    assert (result["win_rate"], result["scored_prompts"], result["failed_verdicts"]) == (100, 1, 2)
    assert [row["score"] for row in rows] == [1, None, None]


def test_a_label_quoted_from_an_answer_is_not_the_verdict(judged):
    assert judged("likes-short", [("[[A]] is best", "a")], labelled=[])[0]["win_rate"] == 0


def test_a_server_that_refuses_ends_the_evaluation_without_showing_the_key(judged):
    with pytest.raises(EvaluationFailedError, match=r"The key \*\*\* may not"):
        judged("unknown-model", [("a", "b")] * 20)


def test_a_server_without_a_key_is_not_sent_the_environments(judged, judges, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-someone-else")
    with pytest.raises(EvaluationFailedError):
        judged("likes-short", [("a", "b")], labelled=[], key=None)
    assert "meant-for-someone-else" not in judges.keys


def test_wilson_interval_matches_published_values():
    assert wilson_interval(81 / 263, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert wilson_interval(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)


def test_a_local_judge_picks_the_likelier_letter_and_fails_past_its_context(tiny):
    model, encoder = load_model(tiny, torch.float32), load_encoder(tiny)
    judge = LocalJudge(model, encoder)
    for letter, winner in (("A", "first"), ("B", "second")):
        boost = 100 * torch.eye(model.config.vocab_size)[encoder.tokenizer.convert_tokens_to_ids(letter)]
        with model.lm_head.register_forward_hook(lambda _, __, logits, boost=boost: logits + boost):
            verdicts = list(judge.compare([Question([], "a", "b"), Question([], "z " * 5000, "b")]))
        assert [verdict.winner for verdict in verdicts] == [winner, None]


def test_batched_answers_are_each_prompts_own_greedy_answer(tiny):
    model, encoder = load_model(tiny, torch.float64), load_encoder(tiny)
    model.generation_config.update(repetition_penalty=5.0)
    prompts = [encoder.prompt_tokens(record) for record in SHORT_IS_BETTER[:5]]
    expected = []
    for prompt in prompts:
        tokens = prompt.tolist()
        for _ in range(8):
            tokens.append(model(torch.tensor([tokens])).logits[0, -1].argmax().item())
        expected.append(tokens[len(prompt) :])
    encoder.turn_end = stop = expected[0][3]
    [answers] = list(generate_answers(model, encoder, prompts, 8))
    for index, tokens in enumerate(expected):
        kept = tokens[: tokens.index(stop)] if stop in tokens else tokens
        assert answers[index] == Answer(
            encoder.tokenizer.decode(kept, skip_special_tokens=True).strip(), len(kept), len(kept) == 8
        )
