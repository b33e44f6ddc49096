from typing import ClassVar

import pytest

from d2po_core.data.records import read_records
from d2po_core.errors import NoUsableRowsError
from d2po_core.generation.model_writer import ModelWriter
from d2po_core.generation.on_policy import Sampling
from d2po_core.host import Recorder
from d2po_core.judging.judges import RewardJudge
from d2po_core.judging.local_judges import ModelJudge
from d2po_core.judging.replies import Replies, Reply
from d2po_core.models.loading import load_encoder
from d2po_core.models.local import LocalModel
from d2po_core.specs.on_policy import GenerateSpec
from tests.support.replies import MemoryReplyStore
from tests.support.tiny import example_rows, pair


class ByLength:
    """Rewards long answers, but is indifferent where the prompt says so."""

    identity: ClassVar = {"name": "by-length"}

    def score(self, conversations, replies, failure_share):
        return [
            Reply({"score": len(each[-1]["content"]) * ("same" not in each[0]["content"])}) for each in conversations
        ]


def sample(lab, rows, judge=None, store=None, **settings):
    spec = GenerateSpec(kind="generate", model="m", dataset="d", judge={"server": "s"}, max_new_tokens=6, **settings)
    writer = ModelWriter(LocalModel(lab.model, "fp32", lab.folder), load_encoder(lab.model))
    replies = Replies(store or MemoryReplyStore(), Recorder())
    report = Sampling(spec, writer, judge or RewardJudge(ByLength()), replies).run(
        lab.records(rows), lab.folder / "out"
    )
    return report, list(read_records(lab.folder / "out"))


def test_every_candidate_is_kept_with_its_score_and_ties_and_long_prompts_are_counted(lab):
    rows = [*example_rows(3), *example_rows(1), pair("All the same?", "a", "b"), pair("long " * 5000, "a", "b")]
    report, records = sample(lab, rows)
    assert [record.line for record in records] == [1, 2, 3]
    assert {why: each["lines"] for why, each in report["skipped"].items()} == {
        "tie": [5],
        "prompt_fills_the_context": [6],
    }
    assert (report["prompts"], report["answers"], report["tied_prompts"]) == (5, 20, 1)
    assert "cut off" in report["warnings"][-1]
    for record in records:
        assert record.scores == sorted((len(each["content"]) for each in record.responses), reverse=True)
        assert len(record.responses) == 5


def test_answers_depend_on_the_seed_and_not_on_the_parts_and_none_is_written_twice(lab, monkeypatch):
    store = MemoryReplyStore()
    _, some = sample(lab, example_rows(2), store=store)
    monkeypatch.setattr("d2po_core.generation.on_policy._ANSWERS_AT_ONCE", 5)
    report, resumed = sample(lab, example_rows(4), store=store)
    assert (resumed[:2], report["recalled"]["generating"]) == (some, 10)
    assert sample(lab, example_rows(4))[1] == resumed != sample(lab, example_rows(4), seed=1)[1]


def test_a_local_judge_tells_answers_apart(lab):
    _, [record] = sample(lab, example_rows(1), ModelJudge(LocalModel(lab.model, "fp32", lab.folder)))
    assert 1 <= record.scores[-1] < record.scores[0] <= 10


def test_it_fails_with_the_reason_where_every_prompt_ties(lab):
    with pytest.raises(NoUsableRowsError, match="1 tie"):
        sample(lab, [pair("All the same?", "a", "b")])
