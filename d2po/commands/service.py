"""Commands that run the service."""

from pathlib import Path
from typing import Annotated

import typer

from d2po import credentials

app = typer.Typer()
Port = Annotated[int, typer.Option(min=0, max=65535)]


@app.command()
def demo(
    data_dir: Annotated[Path, typer.Option(help="Where the demo keeps its service's data and the model.")] = Path(
        "d2po-demo"
    ),
) -> None:
    """Train and judge a small model. It uses the example data, on a service of its own."""
    from d2po.demo import run_demo

    run_demo(data_dir)


@app.command()
def serve(
    port: Port = 8000,
    data_dir: Annotated[Path | None, typer.Option(help="Default: ~/.local/share/d2po.")] = None,
) -> None:
    """Run the whole service on this machine. It keeps everything in one folder."""
    import os

    from d2po.services.embedded import run_embedded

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
    """Run the HTTP API alone. D2PO_* names its database, broker and object store."""
    from d2po.services.api import run_api

    run_api(host, port)


@app.command()
def worker(
    check: Annotated[bool, typer.Option("--check", help="Only tell whether a worker on this host is alive.")] = False,
    once: Annotated[
        bool, typer.Option("--once", help="Run one job, and light tasks meanwhile, and then exit.")
    ] = False,
    wait: Annotated[float, typer.Option(min=0, help="With --once: the idle seconds to wait for that job.")] = 10,
) -> None:
    """Run a worker alone. D2PO_* names its database, broker and object store."""
    if check:
        from d2po.services.database import check_worker

        check_worker()
    else:
        from d2po.services.worker import run_worker

        run_worker(wait if once else None)


@app.command()
def migrate() -> None:
    """Bring the database to this version's schema. It is at D2PO_DATABASE_URL."""
    from d2po.services import database

    database.migrate()
    print("The database is up to date.")
