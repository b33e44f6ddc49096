"""Indexes what jobs name, so that nobody has to read every spec. Ids are unique, so any text that holds one counts."""

import json
import re
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Select, select
from sqlalchemy.orm import Session, aliased

from d2po_core.models.names import ADAPTER_CONFIG
from d2po_store.database import insert_into
from d2po_store.tables import JobRow, MentionRow

_ID = re.compile(r"\b((?:job|ds|ans)_[0-9a-f]+)(@[0-9]+)?")


def ids_in(value: Any) -> set[str]:
    """A checkpoint is ID@STEP, and brings its job's id with it."""
    return {name for owner, step in _ID.findall(json.dumps(value)) for name in (owner, owner + step)}


def jobs_naming(name: str) -> Select[Any]:
    """The ids of those whose spec holds this id, or this setting of its model or dataset."""
    return select(aliased(MentionRow).job_id).filter_by(name=name, is_base=False)


def as_setting(field: str, value: str) -> str:
    """A longer value than any filter takes is cut, to fit an index."""
    return f"{field}={value[:256]}"


def note_spec(session: Session, job: JobRow) -> None:
    settings = {as_setting(field, job.spec[field]) for field in ("model", "dataset") if job.spec.get(field)}
    _note(session, job, ids_in(job.spec | {"labels": None}) | settings, is_base=False)


def note_base(session: Session, job: JobRow) -> None:
    if job.has_model and ADAPTER_CONFIG in job.artifacts["model"]["files"]:
        _note(session, job, ids_in((job.result or {}).get("base_model")), is_base=True)


def _note(session: Session, job: JobRow, names: Iterable[str], *, is_base: bool) -> None:
    if rows := [{"is_base": is_base, "name": name, "job_id": job.id} for name in names]:
        session.execute(insert_into(session, MentionRow).values(rows).on_conflict_do_nothing())
