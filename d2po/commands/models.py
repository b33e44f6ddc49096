"""Commands on stored models."""

import json
from pathlib import Path
from typing import Annotated

import typer

from d2po.commands.shared import AsJson, IdempotencyKey, Limit, connected, show_one, show_table
from d2po.failures import CommandError, ExitCode

app = typer.Typer()
aliases = typer.Typer(help="Movable names for models. What they name is never deleted.", no_args_is_help=True)
app.add_typer(aliases, name="alias")
Model = Annotated[str, typer.Argument(help="A job's id, or alias:NAME.")]


@app.command(name="models")
def list_models(limit: Limit = 20, as_json: AsJson = False) -> None:
    """List trained and imported models, the newest first."""
    with connected() as client:
        show_table(client.models(), "name origin status size_bytes aliases", as_json, limit)


@app.command()
def import_model(
    bucket: Annotated[str, typer.Argument(help="One that the operator registered.")],
    folder: str,
    wait: bool = True,
    idempotency_key: IdempotencyKey = None,
    as_json: AsJson = False,
) -> None:
    """Import a model from a bucket, and print its name."""
    with connected() as client:
        model = client.import_model(bucket, folder, wait=wait, idempotency_key=idempotency_key)
    if model.error:
        raise CommandError(model.error, ExitCode.FAILED)
    show_one(model, model.name, as_json)


@app.command()
def download(
    model: Model,
    folder: Annotated[Path | None, typer.Argument(help="New or empty. Default: the model's name.")] = None,
    as_json: AsJson = False,
) -> None:
    """Download a model."""
    with connected() as client:
        path = client.download(model, folder or Path(model.rpartition(":")[2]))
    print(json.dumps({"id": model, "path": str(path)}) if as_json else path)


@app.command()
def links(model: Model, seconds: int = 3600, as_json: AsJson = False) -> None:
    """Print addresses of a model's files that need no key."""
    with connected() as client:
        signed = client.links(model, seconds=seconds)
    show_one(signed, "\n".join(str(client.url).rstrip("/") + file.url for file in signed.files), as_json)


@aliases.command(name="set")
def set_alias(
    name: str, model: Annotated[str, typer.Argument(help="A job's id, or job:ID@STEP.")], as_json: AsJson = False
) -> None:
    """Make an alias, or move it."""
    with connected() as client:
        show_one(alias := client.set_alias(name, model), f"alias:{alias.name} is {alias.model}.", as_json)


@aliases.command(name="list")
def list_aliases(as_json: AsJson = False) -> None:
    """List the aliases."""
    with connected() as client:
        show_table(client.aliases(), "name model updated_at model_uri", as_json)


@aliases.command(name="delete")
def delete_alias(name: str) -> None:
    """Delete an alias. Its model stays."""
    with connected() as client:
        client.delete_alias(name)
