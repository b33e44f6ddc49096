"""How an attempt ended, and what that makes of its job."""

from typing import Any, Literal

from pydantic import BaseModel
from sqlalchemy.orm import Session

from d2po_core.errors import OutOfMemoryError
from d2po_core.specs.kinds import JOB_KINDS
from d2po_store import controls, ledger
from d2po_store.database import settings_of
from d2po_store.mentions import note_base
from d2po_store.tables import BallotBoxRow, JobRow
from d2po_store.views.jobs import Queue, Status


class Outcome(BaseModel):
    ending: Literal["failed", "needs_smaller_plan", "interrupted", "finished", "crashed", "killed_for_memory"]
    message: str = ""
    error: dict[str, Any] | None = None
    result: dict[str, Any] | None = None
    artifacts: dict[str, Any] = {}
    children: list[dict[str, Any]] | None = None
    """Specs of jobs to wait for, if need be none. The job runs again, on the light queue, once they have ended."""
    after: dict[int, int] = {}
    """Children that wait for an earlier one, by their places in the list."""
    ballot_box: dict[str, Any] | None = None


def conclude(session: Session, job: JobRow, outcome: Outcome) -> None:
    job.result = outcome.result or job.result
    job.artifacts = job.artifacts | outcome.artifacts
    note_base(session, job)
    if outcome.ballot_box:
        session.merge(BallotBoxRow(job_id=job.id, project=job.project, **outcome.ballot_box))
    match outcome.ending:
        case "finished" if outcome.children is not None:
            _hand_to_children(session, job, outcome)
        case "finished":
            ledger.move(session, job, Status.SUCCEEDED, "Succeeded.")
        case "failed":
            assert outcome.error is not None
            ledger.fail(session, job, outcome.error)
        case "interrupted":
            _try_again(session, job, outcome.message or "It was stopped.")
        case "needs_smaller_plan":
            job.memory_failures += 1
            _try_again(session, job, "Memory ran out, so its plan gets smaller.")
        case "crashed" | "killed_for_memory":
            _count_crash(session, job, outcome)


def _hand_to_children(session: Session, job: JobRow, outcome: Outcome) -> None:
    is_pausing = job.halting_for == "pause"
    job.queue, job.crashes, job.seconds_run = Queue.LIGHT, 0, 0
    children: list[JobRow] = []
    for place, spec in enumerate(outcome.children or []):
        needs = [children[outcome.after[place]]] if place in outcome.after else []
        children.append(ledger.submit(session, spec, needs=needs, parent=job))
    ledger.go_on(session, job, "Queued to finish.", children)
    if is_pausing:
        controls.pause(session, job.id)


def _try_again(session: Session, job: JobRow, why: str) -> None:
    if job.halting_for == "pause":
        ledger.move(session, job, Status.PAUSED, "Paused.")
    elif job.halting_for == "time_limit":
        limit = job.spec["time_limit_seconds"]
        message = f"It reached its time limit of {limit:g} seconds." + " Resume it for as long again." * (
            job.kind in JOB_KINDS
        )
        ledger.fail(session, job, {"code": "time_limit", "message": message, "field": "time_limit_seconds"})
    else:
        ledger.move(session, job, Status.QUEUED, f"{why} It will go on from its last checkpoint.")


def _count_crash(session: Session, job: JobRow, outcome: Outcome) -> None:
    job.crashes += 1
    job.memory_failures += outcome.ending == "killed_for_memory"
    if job.crashes < settings_of(session).max_crashes:
        _try_again(session, job, outcome.message)
    elif outcome.ending == "killed_for_memory":
        advice = "Lower training.max_length, set training.lora, choose a smaller model, or give the worker more memory."
        ledger.fail(session, job, OutOfMemoryError(f"{outcome.message} {advice}").describe())
    else:
        message = f"{job.crashes} attempts in a row ended early; the job's logs have more. The last: {outcome.message}"
        ledger.fail(session, job, {"code": "crashed", "message": message})
