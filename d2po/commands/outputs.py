"""Commands on what a job reports and leaves."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from d2po.commands.shared import AsJson, JobId, Limit, connected, json_list, show_table
from d2po.failures import CommandError

T = TypeVar("T")
app = typer.Typer()


Tail = Annotated[int | None, typer.Option(min=1, help="Only the last so many.")]


@app.command()
def metrics(
    job_id: JobId,
    after: Annotated[int, typer.Option(min=0, help="A step.")] = 0,
    points: Annotated[int | None, typer.Option(min=4, max=1000, help="Thin them evenly to at most so many.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a job's updates."""
    columns = "step loss reward_margin reward_accuracy grad_norm learning_rate pairs_per_second"
    with connected() as client:
        if (kind := client.job(job_id).kind) != "train":
            runs = f" `d2po list --parent {job_id}` has its runs." * (kind == "sweep")
            raise CommandError(f"Only a training job makes updates, and this one's kind is {kind}.{runs}")
        show_table(client.metrics(job_id, after=after, points=points), columns, as_json)


@app.command()
def events(job_id: JobId, tail: Tail = None, as_json: AsJson = False) -> None:
    """Show a job's changes of status and its warnings."""
    with connected() as client:
        show_table(_last(client.events(job_id, newest_first=bool(tail)), tail), "created_at kind message", as_json)


@app.command()
def checkpoints(job_id: JobId, as_json: AsJson = False) -> None:
    """List a job's checkpoints."""
    with connected() as client:
        show_table(client.checkpoints(job_id), "step attempt size_bytes created_at", as_json)


@app.command()
def verdicts(job_id: JobId, limit: Limit = 5) -> None:
    """Print an evaluation's first answers and verdicts. They are JSON Lines."""
    from d2po import display

    with connected() as client:
        for row in islice(client.verdicts(job_id), limit):
            display.show(row.model_dump_json())


@app.command()
def logs(job_id: JobId, tail: Tail = None, as_json: AsJson = False) -> None:
    """Print what a job's processes wrote."""
    from d2po import display

    with connected() as client:
        lines = _last(client.logs(job_id, newest_first=bool(tail)), tail)
    display.show(json_list(lines) if as_json else "\n".join(each.line for each in lines))


@app.command()
def files(job_id: JobId, folder: Annotated[Path | None, typer.Argument(help="Default: the job's id.")] = None) -> None:
    """Save a job's pictures, tables and verdicts."""
    with connected() as client:
        paths = client.save_files(job_id, folder or job_id)
    if not paths:
        raise CommandError(f"{job_id} has no files. A model comes with `d2po download`.")
    print(*paths, sep="\n")


def _last(items: Iterator[T], tail: int | None) -> list[T]:
    """With a `tail`, the items come newest first."""
    return list(islice(items, tail))[:: -1 if tail else 1]
