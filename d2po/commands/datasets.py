"""Commands on datasets and chat templates."""

from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import typer

from d2po.commands.shared import (
    AsJson,
    ExistingFile,
    IdempotencyKey,
    Limit,
    as_mapping,
    connected,
    show_one,
    show_table,
)
from d2po.failures import CommandError, ExitCode

if TYPE_CHECKING:
    from d2po_store.views.datasets import Dataset

app = typer.Typer()
Wait = Annotated[bool, typer.Option(help="Wait until every row is checked.")]
Fields = Annotated[
    list[str] | None, typer.Option("--field", metavar="OURS=YOURS", help="Map a field, as in prompt=query.")
]
PromptsOnly = Annotated[bool, typer.Option("--prompts-only", help="Read prompts alone, to evaluate on.")]
SkipMalformed = Annotated[bool, typer.Option("--skip-malformed", help="Leave malformed rows out.")]


@app.command()
def upload(
    file: ExistingFile,
    fields: Fields = None,
    prompts_only: PromptsOnly = False,
    skip_malformed: SkipMalformed = False,
    wait: Wait = True,
    idempotency_key: IdempotencyKey = None,
    as_json: AsJson = False,
) -> None:
    """Upload a dataset. It may be JSON Lines, JSON, Parquet or CSV, gzipped or not."""
    reading = _reading(fields, prompts_only, skip_malformed)
    with connected() as client:
        _report(client.upload(file, **reading, wait=wait, idempotency_key=idempotency_key), as_json)


@app.command(name="import")
def import_dataset(
    name: Annotated[str, typer.Argument(help="A hub dataset's name, or with --bucket a file's path.")],
    split: str = "train",
    config: str | None = None,
    revision: str | None = None,
    bucket: Annotated[str | None, typer.Option(help="A bucket that the operator registered.")] = None,
    fields: Fields = None,
    prompts_only: PromptsOnly = False,
    skip_malformed: SkipMalformed = False,
    wait: Wait = True,
    idempotency_key: IdempotencyKey = None,
    as_json: AsJson = False,
) -> None:
    """Import a dataset from the Hugging Face hub or from a bucket."""
    hub = {"name": name, "split": split, "config": config, "revision": revision}
    source: dict[str, Any] = {"bucket": {"name": bucket, "key": name}} if bucket else {"hub": hub}
    with connected() as client:
        source |= _reading(fields, prompts_only, skip_malformed)
        _report(client.import_dataset(source, wait=wait, idempotency_key=idempotency_key), as_json)


@app.command()
def mix(
    parts: Annotated[list[str], typer.Argument(metavar="DATASET[=WEIGHT]...")],
    rows: Annotated[int | None, typer.Option(help="Default: as many as the weights allow.")] = None,
    seed: int = 0,
    wait: Wait = True,
    idempotency_key: IdempotencyKey = None,
    as_json: AsJson = False,
) -> None:
    """Mix a new dataset from others, without duplicates."""
    weighted = [{"dataset": name, "weight": weight or None} for name, _, weight in (p.partition("=") for p in parts)]
    with connected() as client:
        _report(
            client.import_dataset(
                {"mix": weighted, "rows": rows, "seed": seed}, wait=wait, idempotency_key=idempotency_key
            ),
            as_json,
        )


@app.command()
def datasets(
    dataset: Annotated[str | None, typer.Argument()] = None, limit: Limit = 20, as_json: AsJson = False
) -> None:
    """List datasets, the newest first, or describe one."""
    with connected() as client:
        if dataset:
            _report(client.dataset(dataset), as_json)
        else:
            show_table(client.datasets(), "id status rows layout name", as_json, limit)


@app.command()
def templates(name: Annotated[str | None, typer.Argument()] = None, as_json: AsJson = False) -> None:
    """List the registered chat templates, or print one."""
    with connected() as client:
        if name:
            show_one(found := client.template(name), found.template, as_json)
        else:
            show_table(client.templates(), "name", as_json)


@app.command()
def rows(dataset: str, limit: Annotated[int, typer.Option(min=1)] = 5) -> None:
    """Print a dataset's first rows. They are JSON Lines, as they were understood."""
    from d2po import display

    with connected() as client:
        for record in islice(client.rows(dataset), limit):
            display.show(record.as_line().decode().rstrip())


@app.command()
def template(name: str, file: ExistingFile) -> None:
    """Register a Jinja chat template. A spec's `chat_template` names it."""
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise CommandError(f"{file} is not UTF-8 text.") from None
    with connected() as client:
        print(client.register_template(name, text).name)


def _reading(fields: list[str] | None, prompts_only: bool, skip_malformed: bool) -> dict[str, Any]:
    mapping = as_mapping(fields, "--field", "prompt=query")
    return {"fields": mapping, "prompts_only": prompts_only, "skip_malformed": skip_malformed}


def _report(dataset: "Dataset", as_json: bool) -> None:
    from d2po import display

    display.show(dataset.model_dump_json() if as_json else display.describe_dataset(dataset))
    if dataset.status == "invalid":
        raise typer.Exit(ExitCode.FAILED)
