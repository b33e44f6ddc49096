"""Commands on projects, keys, webhooks and workers."""

import json
from typing import Annotated

import typer

from d2po.commands.shared import AsJson, Limit, as_mapping, connected, show_one, show_table
from d2po.failures import ExitCode

app = typer.Typer()
projects = typer.Typer(help="Teams' projects and their limits. For the operator.", no_args_is_help=True)
keys = typer.Typer(help="API keys. For admins.", no_args_is_help=True)
webhooks = typer.Typer(help="Webhook targets and their deliveries. For admins.", no_args_is_help=True)
for _name, _group in {"project": projects, "key": keys, "webhook": webhooks}.items():
    app.add_typer(_group, name=_name)


@app.command()
def whoami(as_json: AsJson = False) -> None:
    """Show the key's role, and its project's use."""
    columns = "project.name role project.usage.queued_jobs project.usage.running_jobs project.usage.stored_bytes"
    with connected() as client:
        me = client.me()
    if as_json:
        print(me.model_dump_json())
    else:
        show_table([me], columns, as_json)


@app.command()
def workers(as_json: AsJson = False) -> None:
    """List the connected workers."""
    with connected() as client:
        show_table(client.workers(), "id pool queues running gpus", as_json)


@app.command()
def health(metrics: Annotated[bool, typer.Option("--metrics", help="Print its Prometheus metrics.")] = False) -> None:
    """Check the database, the object store and the broker. Exits with 3 unless all answer."""
    with connected() as client:
        parts = client.readiness()
        print(client.prometheus() if metrics else json.dumps(parts))
    if not all(parts.values()):
        raise typer.Exit(ExitCode.UNREACHABLE)


@projects.command(name="list")
def list_projects(as_json: AsJson = False) -> None:
    """List the projects, with their use and limits."""
    pairs = (f"usage.{name} limits.max_{name}" for name in ("queued_jobs", "running_jobs", "stored_bytes"))
    with connected() as client:
        show_table(client.projects(), f"name {' '.join(pairs)} limits.buckets", as_json)


@projects.command(name="set")
def set_project(
    name: str,
    limits: Annotated[
        list[str] | None, typer.Argument(metavar="[LIMIT=VALUE]...", help="As in max_running_jobs=4 or buckets=a,b.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make a project, or change some of its limits. An empty value lifts one."""
    changes = {
        limit: list(filter(None, value.split(","))) if limit == "buckets" else value or None
        for limit, value in as_mapping(limits, "The limit", "max_running_jobs=4").items()
    }
    with connected() as client:
        current = next((each.limits.model_dump() for each in client.projects() if each.name == name), {})
        project = client.set_project(name, **current | changes)
    show_one(project, f"{project.name}: {project.limits}", as_json)


@keys.command(name="create")
def create_key(
    name: Annotated[str, typer.Argument(help="Who or what will hold it.")],
    role: Annotated[str, typer.Option(help="read, write or admin.")] = "write",
    project: str | None = None,
    as_json: AsJson = False,
) -> None:
    """Make a key and print it. It cannot be shown again."""
    with connected() as client:
        show_one(key := client.create_key(name, role, project), key.key, as_json)


@keys.command(name="list")
def list_keys(as_json: AsJson = False) -> None:
    """List the keys."""
    with connected() as client:
        show_table(client.keys(), "id project role created_at revoked_at name", as_json)


@keys.command(name="revoke")
def revoke_key(key_id: str) -> None:
    """Revoke a key, by its id."""
    with connected() as client:
        print(f"Revoked {client.revoke_key(key_id).id}.")


@webhooks.command(name="add")
def add_webhook(
    url: str,
    events: Annotated[list[str] | None, typer.Option("--event", help="Such as job.failed. Default: all.")] = None,
    as_json: AsJson = False,
) -> None:
    """Register a target, and print its id and its signing secret."""
    with connected() as client:
        show_one(target := client.add_webhook(url, events or ()), f"{target.id} {target.secret}", as_json)


@webhooks.command(name="list")
def list_webhooks(as_json: AsJson = False) -> None:
    """List the targets."""
    with connected() as client:
        show_table(client.webhooks(), "id is_active url events", as_json)


@webhooks.command(name="delete")
def delete_webhook(webhook_id: str) -> None:
    """Delete a target and its log."""
    with connected() as client:
        client.delete_webhook(webhook_id)


@webhooks.command()
def deliveries(
    webhook_id: str,
    retry: Annotated[str | None, typer.Option(metavar="DELIVERY", help="Send this one again first.")] = None,
    limit: Limit = 20,
    as_json: AsJson = False,
) -> None:
    """Show a target's delivery log, the newest first."""
    with connected() as client:
        if retry:
            client.retry_delivery(webhook_id, retry)
        show_table(client.deliveries(webhook_id), "id status due_at attempts", as_json, limit)
