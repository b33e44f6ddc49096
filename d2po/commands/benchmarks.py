"""Commands on what evaluations draw on and add up to: official files, answers and leaderboards."""

from pathlib import Path
from typing import Annotated

import typer

from d2po.commands.shared import AsJson, connected, json_list, show_one, show_table

app = typer.Typer()


@app.command(name="assets")
def benchmark_files(
    folder: Annotated[Path | None, typer.Argument(exists=True, file_okay=False)] = None, as_json: AsJson = False
) -> None:
    """List or import the benchmarks' official files. FOLDER holds them under their publishers' names."""
    from d2po import display
    from d2po_core.scoring.assets import ASSETS

    with connected() as client:
        for asset in ASSETS if folder else ():
            if folder and (path := asset.find_in(folder)):
                client.put_asset(asset.benchmark, path)
        files = list(client.assets())
    display.show(json_list(files) if as_json else display.describe_assets(files))


@app.command(name="answers")
def answer_sets(
    file: Annotated[Path | None, typer.Argument(exists=True, dir_okay=False)] = None, as_json: AsJson = False
) -> None:
    """Upload a model's answers, and print their id. With no FILE, list them."""
    with connected() as client:
        if file:
            show_one(answers := client.upload_answers(file), answers.id, as_json)
        else:
            show_table(client.answers(), "id count created_at name", as_json)


@app.command()
def leaderboard(board: Annotated[str | None, typer.Argument(metavar="[ID]")] = None, as_json: AsJson = False) -> None:
    """Rate the models that one judge has compared. With no ID, list the leaderboards."""
    from d2po.ranking_display import describe_ratings

    with connected() as client:
        if board:
            found = client.leaderboard(board)
            show_one(found, "\n".join(describe_ratings(found.model_dump())), as_json)
        else:
            show_table(client.leaderboards(), "id jobs updated_at prompt_set judge", as_json)
