"""What is still needed, and by whom."""

from collections.abc import Collection, Iterator, Sequence

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from d2po_store import ledger
from d2po_store.mentions import ids_in, jobs_naming
from d2po_store.tables import AliasRow, CheckpointRow, JobRow, MentionRow
from d2po_store.views.jobs import Kind


def why_needed(session: Session, names: Collection[str], besides: Collection[str] = ()) -> dict[str, str]:
    """A reason for each needed id, or checkpoint as ID@STEP. `besides` are jobs that do not count."""
    mentioned = session.scalars(select(MentionRow.name).where(MentionRow.name.in_(names)).distinct()).all()
    reasons = {name: reason for name in mentioned if (reason := _by_jobs(session, name, besides))}
    return reasons | {name: reason for name, reason in _by_aliases(session) if name in names}


def unneeded(session: Session, checkpoints: Sequence[CheckpointRow]) -> list[CheckpointRow]:
    by_name = {f"{each.job_id}@{each.step}": each for each in checkpoints}
    needed = why_needed(session, by_name) if by_name else {}
    return [checkpoint for name, checkpoint in by_name.items() if name not in needed]


def _by_aliases(session: Session) -> Iterator[tuple[str, str]]:
    for alias in session.scalars(select(AliasRow)).all():
        yield from ((name, f"the alias '{alias.name}' names it") for name in ids_in(alias.model))
        if alias.step:  # a checkpoint loads only onto the model that its job started from
            start = ledger.get_job(session, alias.job_id).spec.get("model")
            yield from ((name, f"the checkpoint of the alias '{alias.name}' is built on it") for name in ids_in(start))


def _by_jobs(session: Session, name: str, besides: Collection[str]) -> str | None:
    def first(is_named: ColumnElement[bool], *conditions: ColumnElement[bool], is_base: bool) -> MentionRow | None:
        by_such_a_job = select(JobRow.id).where(JobRow.id == MentionRow.job_id, *conditions).exists()
        mentions = select(MentionRow).where(is_named, MentionRow.is_base == is_base, MentionRow.job_id.not_in(besides))
        return session.scalar(mentions.where(by_such_a_job).limit(1))

    def uses(mention: MentionRow) -> str:
        job = ledger.get_job(session, mention.job_id)
        return f"{ledger.describe_need(job)}, which is {job.status}, uses it"

    is_unfinished = JobRow.status.in_(ledger.UNFINISHED)
    if mention := first(MentionRow.name == name, is_unfinished, is_base=False):
        return uses(mention)
    if mention := first(MentionRow.name == name, is_base=True):
        return f"the model of job {mention.job_id} is built on it"
    # Evaluating or analysing a job's model takes that job's starting model and data too.
    origins = select(JobRow.id).where(JobRow.kind == Kind.TRAIN, JobRow.id.in_(jobs_naming(name)))
    if mention := first(MentionRow.name.in_(origins), is_unfinished, is_base=False):
        return f"{uses(mention)} through job {mention.name}"
    return None
