"""What commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from d2po.failures import CommandError, ExitCode

if TYPE_CHECKING:
    from d2po.client import Client

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
JobId = Annotated[str, typer.Argument(metavar="JOB")]
ExistingFile = Annotated[Path, typer.Argument(exists=True, dir_okay=False, metavar="FILE")]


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
