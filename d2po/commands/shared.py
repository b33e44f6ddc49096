"""What commands share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from d2po.failures import CommandError, ExitCode

if TYPE_CHECKING:
    from d2po.client import Client

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
JobId = Annotated[str, typer.Argument(metavar="JOB")]
ExistingFile = Annotated[Path, typer.Argument(exists=True, dir_okay=False, metavar="FILE")]
Limit = Annotated[int, typer.Option(min=1, help="The most to show.")]
IdempotencyKey = Annotated[str | None, typer.Option(help="With the same key, a repeated command makes nothing new.")]


def show_table(items: Iterable[Any], columns: str, as_json: bool, limit: int | None = None) -> None:
    """`columns` are fields, separated by spaces."""
    from d2po import display
    from d2po.tables import describe_items

    found = list(islice(items, limit))
    display.show(json_list(found) if as_json else describe_items(found, columns.split()))


def show_one(item: Any, text: str, as_json: bool) -> None:
    from d2po import display

    display.show(item.model_dump_json() if as_json else text)


def as_mapping(pairs: list[str] | None, option: str, example: str) -> dict[str, str]:
    if bad := [pair for pair in pairs or [] if "=" not in pair]:
        raise CommandError(f"{option} {bad[0]} needs an equals sign, as in {example}.")
    return {name: value for name, _, value in (pair.partition("=") for pair in pairs or [])}


def json_list(items: list[Any]) -> str:
    return f"[{','.join(item.model_dump_json() for item in items)}]"


@contextmanager
def connected() -> Iterator["Client"]:
    import httpx

    from d2po.client import ApiError, Client

    with Client() as client:
        try:
            yield client
        except ApiError as error:
            may_pass = error.problem.status >= 500 or error.problem.status == httpx.codes.TOO_MANY_REQUESTS
            raise CommandError(str(error), ExitCode.UNREACHABLE if may_pass else ExitCode.REFUSED) from None
        except httpx.TransportError as error:
            advice = "Start it with `d2po serve`, or set D2PO_URL."
            raise CommandError(
                f"The service at {client.url} does not answer ({error}). {advice}", ExitCode.UNREACHABLE
            ) from None
        except OSError as error:
            raise CommandError(str(error)) from None
