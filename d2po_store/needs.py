"""What still needs a job, a dataset or a checkpoint. Ids are unique, so a spec that holds one names its owner."""

import json
from collections.abc import Collection, Iterator
from typing import Any

from sqlalchemy import ColumnElement, Text, cast, or_, select
from sqlalchemy.orm import Session

from d2po_store import ledger
from d2po_store.tables import AliasRow, CheckpointRow, JobRow
from d2po_store.views.jobs import Kind

_ADAPTER_CONFIG = "adapter_config.json"


def why_needed(session: Session, name: str, besides: Collection[str] = ()) -> str | None:
    """`name` is an id. `besides` are the jobs that would go with it."""
    if alias := session.scalar(select(AliasRow.name).filter_by(job_id=name).limit(1)):
        return f"the alias '{alias}' names it"
    for user in _naming(session, name, JobRow.id.not_in(besides), also=JobRow.result):
        if not user.status.has_ended:
            return f"{ledger.describe_need(user)}, which is {user.status}, uses it"
        if _is_built_on(session, user, name):
            return f"the model of job {user.id} is built on it"
        # Evaluating or analysing a job's model takes that job's starting model and data too.
        if user.kind == Kind.TRAIN and (later := _unfinished_naming(session, user.id, besides)):
            return f"job {later.id}, which is {later.status}, uses it through job {user.id}"
    return None


def is_checkpoint_needed(session: Session, checkpoint: CheckpointRow) -> bool:
    if session.scalar(select(AliasRow.name).filter_by(job_id=checkpoint.job_id, step=checkpoint.step).limit(1)):
        return True
    return why_needed(session, f'{checkpoint.job_id}@{checkpoint.step}"') is not None


def _is_built_on(session: Session, job: JobRow, name: str) -> bool:
    """An adapter loads only on its base, and a checkpoint only on the model that its job started from."""
    if job.has_model and _ADAPTER_CONFIG in job.artifacts["model"]["files"]:
        return name in json.dumps((job.result or {}).get("base_model"))
    has_alias = select(AliasRow.name).where(AliasRow.job_id == job.id, AliasRow.step.is_not(None))
    return name in json.dumps(job.spec.get("model")) and session.scalar(has_alias.limit(1)) is not None


def _unfinished_naming(session: Session, name: str, besides: Collection[str]) -> JobRow | None:
    return next(_naming(session, name, JobRow.status.in_(ledger.UNFINISHED), JobRow.id.not_in(besides)), None)


def _naming(session: Session, name: str, *conditions: ColumnElement[bool], also: Any = None) -> Iterator[JobRow]:
    holds = (cast(column, Text).contains(name, autoescape=True) for column in (JobRow.spec, also) if column is not None)
    for job in session.scalars(select(JobRow).where(or_(*holds), *conditions)).all():
        if name in json.dumps([job.spec | {"labels": None}, (job.result or {}).get("base_model")]):
            yield job
