"""Commands on what a job reports and leaves."""

from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from d2po.commands.shared import AsJson, JobId, Limit, connected, json_list, show_table
from d2po.failures import CommandError

app = typer.Typer()


@app.command()
def metrics(
    job_id: JobId, after: Annotated[int, typer.Option(min=0, help="A step.")] = 0, as_json: AsJson = False
) -> None:
    """Show a job's updates."""
    columns = "step loss reward_margin reward_accuracy grad_norm learning_rate pairs_per_second"
    with connected() as client:
        show_table(client.metrics(job_id, after=after), columns, as_json)


@app.command()
def events(job_id: JobId, as_json: AsJson = False) -> None:
    """Show a job's changes of status and its warnings."""
    with connected() as client:
        show_table(client.events(job_id), "created_at kind message", as_json)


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
def logs(job_id: JobId, as_json: AsJson = False) -> None:
    """Print what a job's processes wrote."""
    from d2po import display

    with connected() as client:
        lines = list(client.logs(job_id))
    display.show(json_list(lines) if as_json else "\n".join(each.line for each in lines))


@app.command()
def files(job_id: JobId, folder: Annotated[Path | None, typer.Argument(help="Default: the job's id.")] = None) -> None:
    """Save a job's pictures, tables and verdicts."""
    with connected() as client:
        paths = client.save_files(job_id, folder or job_id)
    if not paths:
        raise CommandError(f"{job_id} has no files. A model comes with `d2po download`.")
    print(*paths, sep="\n")
