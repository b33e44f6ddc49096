"""AlpacaEval 2, Arena-Hard v0.1 and MT-Bench, on their publishers' questions and prompts.

Every file is loaded before anything is generated, so that a missing one costs nothing.
"""

import time
from collections.abc import Callable, Mapping
from typing import Any

from d2po_core.data.messages import said
from d2po_core.data.records import Message, Record
from d2po_core.errors import InvalidFileError, InvalidSpecError, MissingAssetError
from d2po_core.evaluation.protocols import OneOrder, TwoGames, answer_both, judge_contests
from d2po_core.evaluation.sitting import Result, Rows, Sitting, describe_lengths
from d2po_core.generation.writers import Answer
from d2po_core.judging.asks import ANNOTATORS, RATING, Ask, fill
from d2po_core.scoring import alpaca_eval, arena_hard, assets, mt_bench
from d2po_core.specs.evaluation import AlpacaEval, ArenaHard, Judged, MtBench

_GPT4_TURBO = ("gpt-4-1106-preview",)
_ARENA_SYSTEM = said("system", "You are a helpful assistant.")


def _asking(*turns: Message) -> Record:
    return Record(line=0, prompt=list(turns), responses=[])


def _check_decoding(sitting: Sitting, spec: Judged) -> None:
    for name, field in type(spec).model_fields.items():
        if name in ("max_new_tokens", "temperature"):
            sitting.departs(getattr(spec, name) != field.default, f"its {name} is not {field.default}")


def _entry(by_id: Mapping[str, list[str]], question: str, asset: assets.Asset) -> list[str]:
    if question not in by_id:
        raise InvalidFileError(f"{asset.benchmark}'s {asset.name} has no answer to question {question}.")
    return by_id[question]


def run_alpaca_eval(sitting: Sitting, spec: AlpacaEval) -> tuple[Result, Rows]:
    everything = sitting.load(assets.ALPACA_BASELINE)
    controls = assets.alpaca_controls(everything, sitting.load(assets.ALPACA_GAMED))
    protocol = OneOrder(ANNOTATORS[spec.annotator], sitting.load(assets.ALPACA_PROMPTS[spec.annotator]))
    indices = sitting.sample(range(len(everything)))
    instructions, outputs, datasets = zip(*(everything[index] for index in indices), strict=True)
    if not controls.difficulty.keys() >= set(instructions):
        raise InvalidFileError(f"{assets.ALPACA_GAMED.name} lacks the difficulty of some instructions.")
    sitting.departs(spec.annotator != "logprob", "the leaderboard uses the logprob annotator")

    prompts = [
        sitting.prompt(f"alpaca-{index}", _asking(said("user", instruction)), spec.temperature)
        for index, instruction in zip(indices, instructions, strict=True)
    ]
    contests, result = answer_both(sitting, prompts, outputs, "gpt4_1106_preview")
    judged = zip(prompts, datasets, judge_contests(sitting, protocol, contests), strict=True)
    rows = [{"id": prompt.id, "category": dataset} | row for prompt, dataset, row in judged]
    sitting.require_scores(rows)
    annotations = [
        alpaca_eval.Annotation(
            each.question, None if score is None else 1 + score, len(each.baseline), len(each.answer)
        )
        for each, score in zip(contests, (row["score"] for row in rows), strict=True)
    ]
    result |= alpaca_eval.score(annotations, controls) | {"annotator": spec.annotator}
    result = sitting.conclude(result, protocol.form, protocol.template, _GPT4_TURBO)
    protocol.export(sitting, rows, result)
    return result, rows


def run_arena_hard(sitting: Sitting, spec: ArenaHard, pool: Mapping[str, tuple[Result, Rows]]) -> tuple[Result, Rows]:
    """`pool` are earlier evaluations, by their ids."""
    questions, official = sitting.load(assets.ARENA_QUESTIONS), sitting.load(assets.ARENA_BASELINE)
    protocol, count_tokens = TwoGames(sitting.load(assets.ARENA_PROMPT)), None
    try:
        count_tokens = assets.token_counter(sitting.load(assets.ARENA_TOKENS))
    except MissingAssetError as error:
        sitting.warnings.append(f"There is no style control. {error}")
    baseline_name = sitting.baseline.identity["name"] if sitting.baseline else "gpt-4-0314"
    for id_, (earlier, _) in pool.items():
        if (earlier["judge"]["name"], earlier["baseline"]["name"]) != (sitting.judge.identity["name"], baseline_name):
            raise InvalidSpecError(f"Evaluation {id_} had another judge or baseline.", field="style_pool")
    _check_decoding(sitting, spec)

    ids = sitting.sample(list(questions))
    prompts = [
        sitting.prompt(id_, _asking(_ARENA_SYSTEM, said("user", questions[id_])), spec.temperature) for id_ in ids
    ]
    outputs = [_entry(official, id_, assets.ARENA_BASELINE)[0] for id_ in ids]
    contests, result = answer_both(sitting, prompts, outputs, "gpt-4-0314")
    for contest in contests:
        contest.conversation.remove(_ARENA_SYSTEM)  # the judge sees the question alone
    judged = zip(ids, judge_contests(sitting, protocol, contests), strict=True)
    rows = [{"id": id_, "category": "arena-hard-v0.1"} | row for id_, row in judged]
    sitting.require_scores(rows)
    result |= arena_hard.score(_games(rows)) | {"style_controlled_score": None}
    if count_tokens:
        name = sitting.writer.identity["name"]
        styled = {name: rows} | {f"{earlier['model']['name']} ({id_})": its for id_, (earlier, its) in pool.items()}
        result |= arena_hard.style_controlled({key: _games(each, count_tokens) for key, each in styled.items()}, name)
    result = sitting.conclude(result, protocol.form, protocol.template, _GPT4_TURBO)
    protocol.export(sitting, rows, result)
    return result, rows


def _games(rows: Rows, count_tokens: Callable[[str], int] | None = None) -> list[arena_hard.Games]:
    games = []
    for row in rows:
        styles = None
        if count_tokens:
            row["style"], theirs = (
                arena_hard.style_metadata(row[side], count_tokens) for side in ("answer", "baseline")
            )
            styles = arena_hard.style_counts(row["style"]), arena_hard.style_counts(theirs)
        games.append(arena_hard.Games(row["id"], [verdict["value"] for verdict in row["verdicts"]], styles))
    return games


def run_mt_bench(sitting: Sitting, spec: MtBench) -> tuple[Result, Rows]:
    questions, templates = sitting.load(assets.MT_QUESTIONS), sitting.load(assets.MT_PROMPTS)
    known = sitting.load(source := assets.MT_REFERENCES[spec.references])
    ids = sitting.sample(list(questions))
    references = {id_: _entry(known, id_, source) for id_ in ids if questions[id_][0] in mt_bench.NEED_A_REFERENCE}
    sitting.departs(spec.references != "original", "the leaderboard uses the original references")
    _check_decoding(sitting, spec)

    rows: Rows = []
    asks: list[tuple[str, Ask]] = []
    answers: list[Answer] = []
    histories: dict[str, list[Message]] = {id_: [] for id_ in ids}
    for turn in (1, 2):
        asked = {id_: [*histories[id_], said("user", questions[id_][turn])] for id_ in ids}
        temperatures = {id_: mt_bench.temperature(questions[id_][0]) for id_ in ids}
        prompts = [sitting.prompt(id_, _asking(*asked[id_]), temperatures[id_], turn - 1) for id_ in ids]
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
