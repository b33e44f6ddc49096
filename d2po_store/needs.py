"""What is still needed. Ids are unique, so a spec that holds one names its owner."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Text, select
from sqlalchemy.orm import Session

from d2po_store import ledger
from d2po_store.tables import AliasRow, CheckpointRow, JobRow
from d2po_store.views.jobs import Kind

_NAME = re.compile(r"\b((?:job|ds|ans)_[0-9a-f]+)(@[0-9]+)?")


def in_use(session: Session, besides: Collection[str] = ()) -> dict[str, str]:
    """The reason for each id, and for each checkpoint as ID@STEP. `besides` are jobs that do not count."""
    reasons: dict[str, str] = {}
    for alias in session.scalars(select(AliasRow)).all():
        reasons |= dict.fromkeys(_names(alias.model), f"the alias '{alias.name}' names it")
        if alias.step:  # a checkpoint loads only onto the model that its job started from
            start = ledger.get_job(session, alias.job_id).spec.get("model")
            reasons = (
                dict.fromkeys(_names(start), f"the checkpoint of the alias '{alias.name}' is built on it") | reasons
            )
    unfinished = select(JobRow).where(JobRow.status.in_(ledger.UNFINISHED), JobRow.id.not_in(besides))
    users = {name: job for job in session.scalars(unfinished) for name in _names(job.spec | {"labels": None})}
    for name, user in users.items():
        reasons.setdefault(name, reason := f"{ledger.describe_need(user)}, which is {user.status}, uses it")
        # Evaluating or analysing a job's model takes that job's starting model and data too.
        if (origin := session.get(JobRow, name)) and origin.kind == Kind.TRAIN:
            for inherited in _names(origin.spec | {"labels": None}):
                reasons.setdefault(inherited, f"{reason} through job {origin.id}")
    return reasons


def under_adapters(session: Session, besides: Collection[str] = ()) -> dict[str, str]:
    """The stored models and checkpoints on which a stored adapter is built. This reads every job's row."""
    is_adapter = JobRow.artifacts.cast(Text).contains("adapter_config.json")
    adapters = select(JobRow.id, JobRow.result["base_model"]).where(is_adapter, JobRow.id.not_in(besides))
    return {
        name: f"the model of job {job_id} is built on it"
        for job_id, base in session.execute(adapters)
        for name in _names(base)
    }


def unneeded(session: Session, checkpoints: Sequence[CheckpointRow]) -> list[CheckpointRow]:
    needed = in_use(session) | under_adapters(session) if checkpoints else {}
    return [each for each in checkpoints if f"{each.job_id}@{each.step}" not in needed]


def _names(value: Any) -> set[str]:
    return {name for owner, step in _NAME.findall(json.dumps(value)) for name in (owner, owner + step)}
