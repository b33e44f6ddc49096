"""Scores judgment files in the benchmarks' own formats."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from d2po_core.data.faults import MalformedRow
from d2po_core.data.row import Row
from d2po_core.data.values import text
from d2po_core.errors import InvalidFileError, MissingAssetError
from d2po_core.scoring import alpaca_eval, arena_hard, assets, mt_bench
from d2po_core.scoring.files import question_id, read_answers, read_each

T = TypeVar("T")
Load = Callable[[assets.Asset], Any]
_UNNAMED = "unnamed"


def score_alpaca_eval(path: Path, model: str | None, load: Load) -> dict[str, Any]:
    """Without AlpacaEval's files, or on other instructions, the length control is the other metric."""

    def read(row: Row) -> tuple[str, alpaca_eval.Annotation]:
        preference = row.number("preference")
        if preference and not 1 <= preference <= 2:
            raise MalformedRow(f"a preference lies between 1 and 2, and this one is {preference}")
        lengths = (len(text(row[name], name)) for name in ("output_1", "output_2"))
        preference = alpaca_eval.DRAW if preference == 0 else preference
        return str(row.get("generator_2", _UNNAMED)), alpaca_eval.Annotation(
            text(row["instruction"], "instruction"), preference, *lengths
        )

    model, rows = _of_one_model(read_each(path, "AlpacaEval's annotations.json", read), model)
    rows, warnings = _without_repeats(rows, lambda row: row.instruction, lambda row: row.preference is not None)
    controls = None
    try:
        controls = assets.alpaca_controls(load(assets.ALPACA_BASELINE), load(assets.ALPACA_GAMED))
        if unknown := sum(row.instruction not in controls.difficulty for row in rows):
            raise MissingAssetError(f"{unknown} of the {len(rows)} instructions are not AlpacaEval's.")
    except MissingAssetError as error:
        controls = None
        warnings.append(f"There is no length-controlled win rate. {error}")
    result = alpaca_eval.score(rows, controls)
    return {"model": model, "length_controlled_winrate": None} | result | {"warnings": warnings + result["warnings"]}


def score_arena_hard(paths: Sequence[Path], model: str | None, answers: Path | None, load: Load) -> dict[str, Any]:
    """The first file's model is scored. With `answers`, all files' models are the pool for style control."""
    baselines: set[str] = set()

    def read(row: Row) -> tuple[str, arena_hard.Games]:
        baselines.add(str(row.get("baseline", "gpt-4-0314")))
        if len(games := row.listed("games")) != 2:
            raise MalformedRow(f"a question has two games, and this one has {len(games)}")
        return str(row.get("model", _UNNAMED)), arena_hard.Games(
            question_id(row), [game and _label(game) for game in games]
        )

    files = [read_each(path, "Arena-Hard's judgments", read) for path in paths]
    if len(baselines) > 1:
        raise InvalidFileError(f"The judgments are against different baselines: {sorted(baselines)}.")
    model, _ = _of_one_model(files[0], model)
    pool, warnings = {}, []
    for name in dict.fromkeys(name for file in files for name, _ in file):
        rows = [games for file in files for other, games in file if other == name]
        pool[name], repeats = _without_repeats(rows, lambda row: row.question, lambda row: bool(row.battles()))
        warnings += repeats
    result = {"model": model, **arena_hard.score(pool[model]), "warnings": warnings}
    if answers is None:
        return result
    styles = _styles(answers, load)
    try:
        pool = {
            name: [replace(g, styles=(styles[name, g.question], styles[min(baselines), g.question])) for g in games]
            for name, games in pool.items()
        }
    except KeyError as error:
        raise InvalidFileError("{} has no answer by {} to question {}.".format(answers, *error.args[0])) from None
    return result | arena_hard.style_controlled(pool, model)


def _label(game: dict[str, Any]) -> str | None:
    if "score" in game:
        return None if game["score"] is None else text(game["score"], "score")
    reply = game["judgment"]
    return reply and arena_hard.read_verdict(reply["answer"] if isinstance(reply, dict) else reply)


def _styles(folder: Path, load: Load) -> dict[tuple[str, str], list[int]]:
    stored = [answer for path in sorted(folder.glob("*.jsonl")) for answer in read_answers(path)]
    count = len if all(answer.style for answer in stored) else assets.token_counter(load(assets.ARENA_TOKENS))
    metadata = ((answer, answer.style or arena_hard.style_metadata(answer.turns[0], count)) for answer in stored)
    return {(str(answer.model), str(answer.id)): arena_hard.style_counts(style) for answer, style in metadata}


def score_mt_bench(path: Path, model: str | None) -> dict[str, Any]:
    def read(row: Row) -> tuple[str, mt_bench.Grade]:
        question, turn = question_id(row), row.number("turn")
        if turn not in (1, 2):
            raise MalformedRow("'turn' must be 1 or 2")
        rating = mt_bench.read_rating(row.get("judgment", ""))
        if "score" in row:
            rating = mt_bench.on_scale(row.number("score") or 0)
        category = str(row.get("category") or mt_bench.category_of(question))
        return str(row.get("model", _UNNAMED)), mt_bench.Grade(question, category, int(turn), rating)

    model, rows = _of_one_model(read_each(path, "MT-Bench's single-answer judgments", read), model)
    grades, warnings = _without_repeats(rows, lambda row: (row.question, row.turn), lambda row: row.rating is not None)
    repeats = {"with_repeats": mt_bench.score(rows)} if warnings else {}  # as upstream's script would have it
    return {"model": model, **mt_bench.score(grades), **repeats, "warnings": warnings}


def _of_one_model(rows: list[tuple[str, T]], model: str | None) -> tuple[str, list[T]]:
    names = list(dict.fromkeys(name for name, _ in rows))
    if model not in names and (model or len(names) > 1):
        raise InvalidFileError(f"Choose one of the file's models with --model: {names[:50]}.")
    return model or names[0], [row for name, row in rows if name == (model or names[0])]


def _without_repeats(
    rows: list[T], key: Callable[[T], Any], is_valid: Callable[[T], bool]
) -> tuple[list[T], list[str]]:
    """Upstream appends to its files, so a rerun would count twice. The last valid row stands."""
    if not any(map(is_valid, rows)):
        raise InvalidFileError("No row of the file has a valid verdict.")
    kept = {key(row): row for row in rows} | {key(row): row for row in rows if is_valid(row)}
    repeats = len(rows) - len(kept)
    return list(kept.values()), [f"{repeats} rows repeat a question. Its last valid row counts."] * bool(repeats)
