"""Commands on jobs."""

import json
import sys
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from d2po.commands.shared import AsJson, ExistingFile, JobId, connected, json_list
from d2po.failures import CommandError, ExitCode

app = typer.Typer()
DatasetId = Annotated[str | None, typer.Option(help="A dataset id, in place of the file's.")]


@app.command()
def preview(
    file: ExistingFile,
    dataset: DatasetId = None,
    samples: Annotated[int, typer.Option(help="Rows to show token by token.")] = 3,
    max_rows: Annotated[int, typer.Option(help="More rows than this are sampled evenly.")] = 2000,
    as_json: AsJson = False,
) -> None:
    """Show what a training spec would learn, without training."""
    from d2po import display
    from d2po.preview_display import show_preview
    from d2po.spec_files import read_spec

    with connected() as client:
        result = client.preview(read_spec(file, dataset), samples=samples, max_rows=max_rows)
    if as_json:
        display.show(result.model_dump_json())
    else:
        show_preview(result)


@app.command()
def submit(
    file: ExistingFile,
    dataset: DatasetId = None,
    follow: Annotated[bool, typer.Option("--watch", help="Watch the job until it ends.")] = False,
    idempotency_key: Annotated[str | None, typer.Option(help="The same key gives the same job again.")] = None,
    as_json: AsJson = False,
) -> None:
    """Submit a job from a spec in JSON or YAML."""
    from d2po.spec_files import read_spec

    with connected() as client:
        job = client.submit(read_spec(file, dataset), idempotency_key=idempotency_key)
    if follow:
        print(job.id, file=sys.stderr)
        watch(job.id, as_json)
    else:
        print(job.model_dump_json() if as_json else job.id)


@app.command(name="list")
def list_jobs(
    status: str | None = None, limit: Annotated[int, typer.Option(min=1)] = 20, as_json: AsJson = False
) -> None:
    """List jobs, the newest first."""
    from d2po import display

    with connected() as client:
        jobs = list(islice(client.jobs(status=status, page_size=min(limit, 1000)), limit))
    display.show(json_list(jobs) if as_json else display.describe_jobs(jobs))


@app.command()
def watch(job_id: JobId, as_json: AsJson = False) -> None:
    """Show a job's progress until it ends. Exits with 1 unless it succeeds, and with 4 if it misses a gate."""
    from d2po import display, live

    with connected() as client:
        job = client.wait(job_id) if as_json else live.follow(client, job_id)
    display.show(job.model_dump_json() if as_json else display.describe_job(job))
    if job.status != "succeeded":
        raise typer.Exit(ExitCode.FAILED)
    if job.gate_passed is False:
        raise typer.Exit(ExitCode.GATE_MISSED)


@app.command()
def logs(job_id: JobId, as_json: AsJson = False) -> None:
    """Print what a job's processes wrote."""
    from d2po import display

    with connected() as client:
        lines = list(client.logs(job_id))
    display.show(json_list(lines) if as_json else "\n".join(each.line for each in lines))


@app.command()
def cancel(job_id: JobId, as_json: AsJson = False) -> None:
    """Cancel a job."""
    with connected() as client:
        job = client.cancel(job_id)
    print(job.model_dump_json() if as_json else f"{job.id} is {job.status}.")


@app.command()
def resume(job_id: JobId, as_json: AsJson = False) -> None:
    """Try a failed job again, from its last checkpoint and with the verdicts that it has paid for."""
    with connected() as client:
        job = client.resume(job_id)
    print(job.model_dump_json() if as_json else f"{job.id} is {job.status}.")


@app.command()
def download(
    job_id: JobId,
    folder: Annotated[Path | None, typer.Argument(help="New or empty. Default: the job's id.")] = None,
    as_json: AsJson = False,
) -> None:
    """Download a job's model."""
    with connected() as client:
        path = client.download(job_id, folder or Path(job_id))
    print(json.dumps({"id": job_id, "path": str(path)}) if as_json else path)


@app.command()
def files(job_id: JobId, folder: Annotated[Path | None, typer.Argument(help="Default: the job's id.")] = None) -> None:
    """Save a job's files: an analysis's pictures, or an evaluation's answers and verdicts."""
    with connected() as client:
        paths = client.save_files(job_id, folder or job_id)
    if not paths:
        raise CommandError(f"{job_id} has no files. A model comes with `d2po download`.")
    print(*paths, sep="\n")
