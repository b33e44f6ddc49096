"""The `d2po` command."""

import gc
import sys
from pathlib import Path

import typer

from d2po.commands import administration, benchmarks, datasets, jobs, models, outputs, reviews, score, service
from d2po.failures import CommandError

app = typer.Typer(
    help="Preference-tune language models. Commands reach the service at D2PO_URL, with D2PO_API_KEY.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for group in (service, datasets, jobs, outputs, models, score, benchmarks, reviews, administration):
    app.add_typer(group.app)


def main() -> None:
    # `python -m` and PYTHONPATH=. add the current directory, whose own `api` or `workers` would shadow ours.
    if Path.cwd() != Path(__file__).resolve().parents[1]:
        sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path.cwd()]
    gc.set_threshold(50_000)  # imports and long lists make many objects and little garbage
    try:
        app(prog_name="d2po")
    except CommandError as error:
        from d2po.display import printable

        print(printable(f"Error: {error}"), file=sys.stderr)
        sys.exit(error.exit_code)
