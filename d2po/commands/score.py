"""Scores a judgments file without a service."""

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from d2po.commands.shared import AsJson, ExistingFile
from d2po.failures import CommandError

if TYPE_CHECKING:
    from d2po_core.scoring.assets import Asset

app = typer.Typer()


class Benchmark(StrEnum):
    ALPACA_EVAL = "alpaca-eval"
    ARENA_HARD = "arena-hard"
    MT_BENCH = "mt-bench"


@app.command()
def score(
    benchmark: Benchmark,
    file: ExistingFile,
    assets: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="The benchmark's files. Default: fetch them.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="Which model to score, if the file has several.")] = None,
    answers: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="Arena-Hard's model_answer folder, for style control."),
    ] = None,
    pool: Annotated[
        list[Path] | None,
        typer.Option(exists=True, dir_okay=False, help="Another model's judgments, for style control."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score a judgments file in its benchmark's own format. Needs no service."""
    from functools import partial

    from d2po import display
    from d2po.score_display import describe_scores
    from d2po_core.errors import D2poError
    from d2po_core.scoring import judgments

    if (answers and benchmark != Benchmark.ARENA_HARD) or (pool and not answers):
        raise CommandError("--answers is for arena-hard, and --pool needs it.")
    try:
        if benchmark == Benchmark.ALPACA_EVAL:
            result = judgments.score_alpaca_eval(file, model, partial(_load, assets))
        elif benchmark == Benchmark.ARENA_HARD:
            result = judgments.score_arena_hard([file, *(pool or [])], model, answers, partial(_load, assets))
        else:
            result = judgments.score_mt_bench(file, model)
    except (D2poError, OSError) as error:
        raise CommandError(display.printable(str(error))) from None
    display.show(json.dumps(result) if as_json else "\n".join([result["model"], *describe_scores(result)]))


def _load(folder: Path | None, asset: "Asset") -> Any:
    from d2po.credentials import default_data_dir
    from d2po_core.errors import MissingAssetError

    if folder:
        if not (path := asset.find_in(folder)):
            raise MissingAssetError(f"{folder} has no readable {asset.name}.")
        return asset.read(path)
    path = default_data_dir().with_name("d2po-assets") / asset.benchmark / asset.name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        asset.read(draft := asset.download(path.with_suffix(".part")))
        draft.replace(path)
    return asset.read(path)
