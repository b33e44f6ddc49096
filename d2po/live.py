"""A job's progress and events as they happen, on standard error."""

import time
from itertools import chain, islice, takewhile

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from d2po.client import Client
from d2po.display import printable
from d2po_store.views.jobs import Event, Job, Kind, Status

_LINE_SECONDS = 5
_EARLIER_EVENTS = 50


def follow(client: Client, job_id: str) -> Job:
    """Show a bar on a terminal, and a line now and then elsewhere. Return the job as it ended."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    columns = [
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[note]}"),
        TimeElapsedColumn(),
    ]
    last_event = _skip_history(client, job_id, console)
    shown, shown_at = ("", ""), 0.0
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, refresh_per_second=4
    ) as bar:
        task = bar.add_task("", note="")
        for job in client.watch(job_id):
            for event in client.events(job_id, after=last_event):
                last_event = event.id
                _show_event(event, console)
            active = active_part(client, job)
            progress = active.progress
            label = active.phase or (f"waiting for {active.waiting_for}" if active.waiting_for else active.status.value)
            label = label if active is job else f"{active.kind} …{active.id[-6:]}: {label}"
            note = describe_progress(client, active)
            left = f", {progress.seconds_left:.0f} s left" if progress and progress.seconds_left else ""
            done, total = (progress.done, progress.total) if progress else (0, 1)
            bar.update(task, description=printable(label), completed=done, total=total + 1e-9, note=note + left)
            is_news = label != shown[0] or (note != shown[1] and time.monotonic() - shown_at > _LINE_SECONDS)
            if is_news and not console.is_terminal and (active.phase or active.waiting_for):
                shown, shown_at = (label, note), time.monotonic()
                console.print(printable(f"  {label} {note}{left}".rstrip()), soft_wrap=True)
    return job


def _skip_history(client: Client, job_id: str, console: Console) -> int:
    """Of a long history, show only the warnings. Returns the id of the last event that was passed."""
    if not (last := next(islice(client.events(job_id, newest_first=True), _EARLIER_EVENTS, None), None)):
        return 0
    for warning in takewhile(lambda event: event.id <= last.id, client.events(job_id, kind="warning")):
        _show_event(warning, console)
    console.print(f"… `d2po events {job_id}` has what is left out here.", soft_wrap=True)
    return last.id


def _show_event(event: Event, console: Console) -> None:
    console.print(printable(f"{'Warning: ' * (event.kind == 'warning')}{event.message}"), soft_wrap=True)


def active_part(client: Client, job: Job) -> Job:
    """While a job waits for its children or for theirs, that is the progress to show."""
    if job.status != Status.WAITING:
        return job
    parents = {job.id, *(child.id for child in client.jobs(parent=job.id, status=Status.WAITING))}
    running = chain(*(client.jobs(status=Status.RUNNING, kind=kind, nested=True) for kind in (None, Kind.PREPARE)))
    return next((part for part in running if part.parent_id in parents), job)


def describe_progress(client: Client, job: Job) -> str:
    if not (progress := job.progress):
        return ""
    is_training = job.phase == "training" and progress.done
    latest = next(client.metrics(job.id, after=progress.done - 1), None) if is_training else None
    return f"{progress.done}/{progress.total}" + (f", loss {latest.loss:.4f}" if latest else "")
