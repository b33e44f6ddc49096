"""Blind review from the terminal."""

from typing import TYPE_CHECKING, Annotated

import typer

from d2po.commands.shared import AsJson, JobId, connected, show_one

if TYPE_CHECKING:
    from d2po.client import Client
    from d2po_store.views.reviews import Review

app = typer.Typer()
_CHOICES = {"1": "left", "2": "right", "t": "tie"}


@app.command()
def review(
    job_id: JobId,
    vote: Annotated[bool, typer.Option("--vote", help="Vote on its pairs first, without the models' names.")] = False,
    reviewer: Annotated[str, typer.Option(help="Tells apart people who share a key.")] = "",
    export: Annotated[bool, typer.Option("--export", help="Make a dataset of the votes, and print its id.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show people's votes on an evaluation's answers."""
    with connected() as client:
        if vote:
            _take_votes(client, job_id, reviewer)
        if export:
            show_one(dataset := client.export_votes(job_id), dataset.id, as_json)
        else:
            show_one(summary := client.review(job_id), _describe(summary), as_json)


def _take_votes(client: "Client", job_id: str, reviewer: str) -> None:
    from d2po import display
    from d2po_core.data.messages import conversation_text

    turn = client.next_to_review(job_id, reviewer=reviewer)
    while pair := turn.pair:
        display.show(f"\n=== {turn.done + 1} of {turn.total}\n{conversation_text(pair.prompt)}")
        display.show(f"\n--- 1\n{pair.left}\n\n--- 2\n{pair.right}\n")
        while (key := typer.prompt("The better is 1 or 2; t is a tie; q stops")) not in (*_CHOICES, "q"):
            pass
        if key == "q":
            return
        turn = client.vote(job_id, pair.item, _CHOICES[key], reviewer=reviewer)


def _describe(summary: "Review") -> str:
    lines = [
        f"{summary.model} against {summary.baseline}: {summary.wins} wins, {summary.ties} ties, {summary.losses} losses"
    ]
    for name in ("win_rate", "agreement", "agreement_without_ties"):
        if share := getattr(summary, name):
            lines.append(f"  {name} {share.rate:.0%} (95% interval {share.interval[0]:.0%} to {share.interval[1]:.0%})")
    return "\n".join(lines)
