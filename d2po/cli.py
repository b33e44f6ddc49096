"""The `d2po` command. Each command imports what it needs, so that the others start quickly."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from d2po import credentials
from d2po.failures import CommandError, ExitCode

if TYPE_CHECKING:
    from d2po.client import Client

app = typer.Typer(
    help="Preference-tune language models. Commands reach the service at D2PO_URL, with D2PO_API_KEY.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
JobId = Annotated[str, typer.Argument(metavar="JOB")]
Port = Annotated[int, typer.Option(min=0, max=65535)]
ExistingFile = Annotated[Path, typer.Argument(exists=True, dir_okay=False, metavar="FILE")]


@app.command()
def demo(
    data_dir: Annotated[Path, typer.Option(help="Where the demo keeps its service's data and the model.")] = Path(
        "d2po-demo"
    ),
) -> None:
    """Train and judge a small model on the example data, on a service of its own."""
    from d2po.demo import run_demo

    run_demo(data_dir)


@app.command()
def serve(
    port: Port = 8000,
    data_dir: Annotated[Path | None, typer.Option(help="Default: ~/.local/share/d2po.")] = None,
) -> None:
    """Run the whole service on this machine, on SQLite and a folder."""
    import os

    from d2po.services import run_embedded

    given = os.environ.get("D2PO_API_KEY", "").strip()
    source = "D2PO_API_KEY" if given else credentials.key_file()
    run_embedded(
        data_dir or credentials.default_data_dir(),
        port,
        given or credentials.saved_or_new_key(),
        on_ready=lambda url: print(f"d2po is at {url}. Its API key is in {source}.", flush=True),
    )


@app.command()
def api(host: str = "127.0.0.1", port: Port = 8000) -> None:
    """Run the HTTP API on the database, broker and object store that D2PO_* names."""
    from d2po.services import run_api

    run_api(host, port)


@app.command()
def worker(
    check: Annotated[bool, typer.Option("--check", help="Only tell whether a worker on this host is alive.")] = False,
) -> None:
    """Run jobs from the database, broker and object store that D2PO_* names."""
    from d2po.services import check_worker, run_worker

    (check_worker if check else run_worker)()


@app.command()
def migrate() -> None:
    """Bring the database at D2PO_DATABASE_URL to this version's schema."""
    from d2po import services

    services.migrate()
    print("The database is up to date.")


@app.command()
def upload(
    file: ExistingFile,
    wait: Annotated[bool, typer.Option(help="Wait until every row is checked.")] = True,
    as_json: AsJson = False,
) -> None:
    """Upload a dataset."""
    from d2po import display

    with _client() as client:
        dataset = client.upload(file, wait=wait)
    display.show(dataset.model_dump_json() if as_json else display.describe_dataset(dataset))
    if dataset.status == "invalid":
        raise typer.Exit(ExitCode.FAILED)


@app.command()
def submit(
    file: ExistingFile,
    dataset: Annotated[str | None, typer.Option(help="A dataset id, in place of the file's.")] = None,
    follow: Annotated[bool, typer.Option("--watch", help="Watch the job until it ends.")] = False,
    idempotency_key: Annotated[str | None, typer.Option(help="The same key gives the same job again.")] = None,
    as_json: AsJson = False,
) -> None:
    """Submit a job from a spec in JSON or YAML."""
    from d2po.spec_files import read_spec

    with _client() as client:
        job = client.submit(
            read_spec(file) | ({"dataset": dataset} if dataset else {}), idempotency_key=idempotency_key
        )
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

    with _client() as client:
        jobs = list(islice(client.jobs(status=status, page_size=min(limit, 1000)), limit))
    display.show(_json_list(jobs) if as_json else display.describe_jobs(jobs))


@app.command()
def watch(job_id: JobId, as_json: AsJson = False) -> None:
    """Show a job's progress until it ends. Exits with 1 unless it succeeds."""
    from d2po import display, live

    with _client() as client:
        job = client.wait(job_id) if as_json else live.follow(client, job_id)
    display.show(job.model_dump_json() if as_json else display.describe_job(job))
    if job.status != "succeeded":
        raise typer.Exit(ExitCode.FAILED)


@app.command()
def logs(job_id: JobId, as_json: AsJson = False) -> None:
    """Print what a job's processes wrote."""
    from d2po import display

    with _client() as client:
        lines = list(client.logs(job_id))
    display.show(_json_list(lines) if as_json else "\n".join(each.line for each in lines))


@app.command()
def cancel(job_id: JobId, as_json: AsJson = False) -> None:
    """Cancel a job."""
    with _client() as client:
        job = client.cancel(job_id)
    print(job.model_dump_json() if as_json else f"{job.id} is {job.status}.")


@app.command()
def download(
    job_id: JobId,
    folder: Annotated[Path | None, typer.Argument(help="New or empty. Default: the job's id.")] = None,
    as_json: AsJson = False,
) -> None:
    """Download a job's model."""
    with _client() as client:
        path = client.download(job_id, folder or Path(job_id))
    print(json.dumps({"id": job_id, "path": str(path)}) if as_json else path)


def _json_list(items: list[Any]) -> str:
    return f"[{','.join(item.model_dump_json() for item in items)}]"


@contextmanager
def _client() -> Iterator["Client"]:
    import httpx

    from d2po.client import ApiError, Client

    with Client() as client:
        try:
            yield client
        except ApiError as error:
            raise CommandError(
                str(error), ExitCode.UNREACHABLE if error.problem.status >= 500 else ExitCode.REFUSED
            ) from None
        except httpx.TransportError as error:
            advice = "Start it with `d2po serve`, or set D2PO_URL."
            raise CommandError(
                f"The service at {client.url} does not answer ({error}). {advice}", ExitCode.UNREACHABLE
            ) from None
        except OSError as error:
            raise CommandError(str(error)) from None


def main() -> None:
    # `python -m` and PYTHONPATH=. add the current directory, whose own `api` or `workers` would shadow ours.
    if Path.cwd() != Path(__file__).resolve().parents[1]:
        sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path.cwd()]
    try:
        app(prog_name="d2po")
    except CommandError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
