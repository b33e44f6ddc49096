"""Commands on jobs."""

import sys
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from d2po.commands.shared import (
    AsJson,
    ExistingFile,
    IdempotencyKey,
    JobId,
    Limit,
    as_mapping,
    connected,
    json_list,
    show_one,
)
from d2po.failures import ExitCode

if TYPE_CHECKING:
    from d2po_store.views.jobs import Job

app = typer.Typer()
DatasetId = Annotated[str | None, typer.Option(help="A dataset's id, or a file to upload, in place of the spec's.")]
Labels = Annotated[list[str] | None, typer.Option("--label", metavar="NAME=VALUE")]
_labels = partial(as_mapping, option="--label", example="team=search")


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
    from d2po.commands.specs import spec_with_dataset
    from d2po.preview_display import show_preview

    spec = spec_with_dataset(file, dataset)
    if spec.get("kind") == "sweep":
        print("This is the sweep's spec without its grid.", file=sys.stderr)
        spec = {field: value for field, value in spec.items() if field not in ("kind", "grid", "tournament")}
    with connected() as client:
        result = client.preview(spec, samples=samples, max_rows=max_rows)
    if as_json:
        display.show(result.model_dump_json())
    else:
        show_preview(result)


@app.command()
def submit(
    file: ExistingFile,
    dataset: DatasetId = None,
    follow: Annotated[bool, typer.Option("--watch", help="Watch the job until it ends.")] = False,
    idempotency_key: IdempotencyKey = None,
    labels: Labels = None,
    as_json: AsJson = False,
) -> None:
    """Submit a job or a pipeline. The spec is JSON or YAML."""
    from d2po.commands.specs import spec_with_dataset
    from d2po.spec_files import steps_of

    steps = steps_of(spec := spec_with_dataset(file, dataset, idempotency_key))
    for each in steps.values() or [spec]:
        if labels and isinstance(own := each.get("labels") or {}, dict):
            each["labels"] = own | _labels(labels)
    with connected() as client:
        if steps:
            jobs = list(client.submit_pipeline(steps, idempotency_key=idempotency_key).values())
        else:
            jobs = [client.submit(spec, idempotency_key=idempotency_key)]
    if follow:
        print(*(job.id for job in jobs), sep="\n", file=sys.stderr)
        watch([job.id for job in jobs], as_json)
    else:
        print(*(job.model_dump_json() if as_json else job.id for job in jobs), sep="\n")


@app.command(name="list")
def list_jobs(
    status: list[str] | None = None,
    kind: str | None = None,
    parent: Annotated[str | None, typer.Option(help="List this job's children.")] = None,
    labels: Labels = None,
    limit: Limit = 20,
    as_json: AsJson = False,
) -> None:
    """List jobs, the newest first."""
    from d2po import display

    with connected() as client:
        found = client.jobs(
            status=status or (), kind=kind, parent=parent, labels=_labels(labels), page_size=min(limit, 1000)
        )
        jobs = list(islice(found, limit))
    display.show(json_list(jobs) if as_json else display.describe_jobs(jobs))


@app.command()
def status(job_id: JobId, as_json: AsJson = False) -> None:
    """Show a job as it is now."""
    from d2po import display

    with connected() as client:
        show_one(job := client.job(job_id), display.describe_job(job), as_json)


@app.command()
def watch(job_ids: Annotated[list[str], typer.Argument(metavar="JOB...")], as_json: AsJson = False) -> None:
    """Show jobs' progress until they end. Exits with 1 unless all succeed, and with 4 if one misses a gate."""
    from d2po import display, live

    jobs = []
    with connected() as client:
        for job_id in job_ids:
            jobs.append(job := client.wait(job_id) if as_json else live.follow(client, job_id))
            show_one(job, display.describe_job(job), as_json)
    if any(job.status != "succeeded" for job in jobs):
        raise typer.Exit(ExitCode.FAILED)
    if any(job.gate_passed is False for job in jobs):
        raise typer.Exit(ExitCode.GATE_MISSED)


@app.command()
def cancel(job_id: JobId, as_json: AsJson = False) -> None:
    """Cancel a job."""
    with connected() as client:
        _report(client.cancel(job_id), as_json)


@app.command()
def pause(job_id: JobId, as_json: AsJson = False) -> None:
    """Have a job store a checkpoint and give up its devices."""
    with connected() as client:
        _report(client.pause(job_id), as_json)


@app.command()
def resume(job_id: JobId, as_json: AsJson = False) -> None:
    """Go on with a paused or failed job, from where it was."""
    with connected() as client:
        _report(client.resume(job_id), as_json)


@app.command()
def amend(job_id: JobId, labels: Labels = None, priority: int | None = None, as_json: AsJson = False) -> None:
    """Change a job's priority, or add labels. An empty value removes one."""
    with connected() as client:
        merged = {name: value for name, value in (client.job(job_id).labels | _labels(labels)).items() if value}
        _report(client.amend(job_id, labels=merged if labels else None, priority=priority), as_json)


@app.command()
def delete(name: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Delete an ended job, a dataset or answers. A job's model goes with it."""
    with connected() as client:
        {"ds": client.delete_dataset, "ans": client.delete_answers}.get(name.partition("_")[0], client.delete)(name)
    print(f"Deleted {name}.")


def _report(job: "Job", as_json: bool) -> None:
    show_one(job, f"{job.id} is {'pausing' if job.halting_for == 'pause' else job.status}.", as_json)
