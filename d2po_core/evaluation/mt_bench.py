"""MT-Bench, on its publisher's questions and prompts."""

import time
from collections.abc import Mapping
from typing import Any

from d2po_core.data.messages import said
from d2po_core.data.records import Message
from d2po_core.evaluation.official import asking, check_decoding, entry_of
from d2po_core.evaluation.sitting import Result, Rows, Sitting, describe_lengths
from d2po_core.generation.writers import Answer
from d2po_core.judging.asks import RATING, Ask, fill
from d2po_core.scoring import assets, mt_bench
from d2po_core.specs.evaluation import MtBench


def run_mt_bench(sitting: Sitting, spec: MtBench) -> tuple[Result, Rows]:
    questions, templates = sitting.load(assets.MT_QUESTIONS), sitting.load(assets.MT_PROMPTS)
    known = sitting.load(source := assets.MT_REFERENCES[spec.references])
    ids = sitting.sample(list(questions))
    references = {id_: entry_of(known, id_, source) for id_ in ids if questions[id_][0] in mt_bench.NEED_A_REFERENCE}
    sitting.departs(spec.references != "original", "the leaderboard uses the original references")
    check_decoding(sitting, spec)

    rows: Rows = []
    asks: list[tuple[str, Ask]] = []
    answers: list[Answer] = []
    histories: dict[str, list[Message]] = {id_: [] for id_ in ids}
    for turn in (1, 2):
        asked = {id_: [*histories[id_], said("user", questions[id_][turn])] for id_ in ids}
        temperatures = {id_: mt_bench.temperature(questions[id_][0]) for id_ in ids}
        prompts = [sitting.prompt(id_, asking(*asked[id_]), temperatures[id_], turn - 1) for id_ in ids]
        for id_, answer in zip(ids, sitting.writer.answer(prompts, sitting.replies), strict=True):
            histories[id_] = [*asked[id_], said("assistant", answer.text)]
            asks.append(_grading(templates, histories[id_], references.get(id_)))
            rows.append(
                {"id": id_, "category": questions[id_][0], "turn": turn, "prompt": asked[id_], "answer": answer.text}
            )
            answers.append(answer)
    for row, verdict in zip(rows, sitting.decide([ask for _, ask in asks]), strict=True):
        row |= {"score": verdict.value, "verdicts": [{"value": verdict.value, "reply": verdict.reply}]}
    sitting.require_scores(rows)
    result = mt_bench.score([mt_bench.Grade(row["id"], row["category"], row["turn"], row["score"]) for row in rows]) | {
        "prompts": len(ids),
        "references": spec.references,
        "decoding": {"temperature": "by category", "max_new_tokens": spec.max_new_tokens, "seed": spec.seed},
        "lengths": {"model": describe_lengths(answers)},
    }
    result = sitting.conclude(result, RATING, templates, ("gpt-4", "gpt-4-0613"))
    _export_mt_bench(sitting, rows, asks, histories)
    return result, rows


def _grading(templates: Mapping[str, Any], history: list[Message], references: list[str] | None) -> tuple[str, Ask]:
    """The prompt's name, and the question. The first turn's judge sees only the first turn."""
    questions, answers = ([message["content"] for message in history[side::2]] for side in (0, 1))
    name = f"single{'-math' * bool(references)}-v1{'-multi-turn' * (len(answers) > 1)}"
    values = {"question": questions[0], "answer": answers[0]}
    for kind, texts in (("question", questions), ("answer", answers), ("ref_answer", references or [])):
        values |= {f"{kind}_{number}": text for number, text in enumerate(texts, start=1)}
    return name, Ask(RATING, fill(templates[name], **values), history[:-1], answers)


def _export_mt_bench(sitting: Sitting, rows: Rows, asks: list[tuple[str, Ask]], histories: Mapping[str, Any]) -> None:
    model, judge = sitting.writer.identity["name"], sitting.judge.identity["name"]

    def about(id_: str) -> dict[str, Any]:
        return {"question_id": int(id_) if id_.isdecimal() else id_, "tstamp": time.time()}

    answers = (
        about(id_)
        | {
            "answer_id": id_,
            "model_id": model,
            "choices": [{"index": 0, "turns": [m["content"] for m in history[1::2]]}],
        }
        for id_, history in histories.items()
    )
    sitting.export("model_answer.jsonl", answers)
    judgments = (
        about(row["id"])
        | {"model": model, "judge": [judge, name], "user_prompt": ask.messages[-1]["content"], "turn": row["turn"]}
        | {"judgment": row["verdicts"][0]["reply"], "score": row["score"] or -1}
        for row, (name, ask) in zip(rows, asks, strict=True)
    )
    sitting.export("model_judgment.jsonl", judgments)
