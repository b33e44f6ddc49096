"""What there is to go through, from the service, the client and the command themselves."""

from collections import Counter

from prometheus_client.parser import text_string_to_metric_families
from typer.main import get_command

from d2po import Client
from d2po.cli import app


def all_routes(service):
    paths = service.http.get("/openapi.json").json()["paths"]
    return {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}


def successes_by_route(service):
    """As the service has counted them."""
    counts = Counter()
    for family in text_string_to_metric_families(service.client.prometheus()):
        for name, labels, value, *_ in family.samples:
            if name == "d2po_http_request_seconds_count" and labels["status"].startswith("2"):
                counts[f"{labels['method']} {labels['route'].replace(':path', '')}"] += value
    return counts


def all_methods():
    return {name for name in dir(Client) if not name.startswith("_")} - {"close"}


def commands_missing_from(lines):
    def names(group):
        for name, command in group.commands.items():
            yield from (f"{name} {inner}" for inner in names(command)) if hasattr(command, "commands") else [name]

    return {name for name in names(get_command(app)) if not any(f"{line} ".startswith(f"{name} ") for line in lines)}
