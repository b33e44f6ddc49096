"""Arena-Hard v0.1, on its publisher's questions and prompts."""

from collections.abc import Callable, Mapping

from d2po_core.data.messages import said
from d2po_core.errors import InvalidSpecError, MissingAssetError
from d2po_core.evaluation.official import GPT4_TURBO, asking, check_decoding, entry_of
from d2po_core.evaluation.protocols import TwoGames, answer_both, judge_contests
from d2po_core.evaluation.sitting import Result, Rows, Sitting
from d2po_core.scoring import arena_hard, assets
from d2po_core.specs.evaluation import ArenaHard

_ARENA_SYSTEM = said("system", "You are a helpful assistant.")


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
    check_decoding(sitting, spec)

    ids = sitting.sample(list(questions))
    prompts = [
        sitting.prompt(id_, asking(_ARENA_SYSTEM, said("user", questions[id_])), spec.temperature) for id_ in ids
    ]
    outputs = [entry_of(official, id_, assets.ARENA_BASELINE)[0] for id_ in ids]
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
    result = sitting.conclude(result, protocol.form, protocol.template, GPT4_TURBO)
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
