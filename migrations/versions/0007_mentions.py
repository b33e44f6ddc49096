"""Indexes of what each job names, of uploads by their checksum, and of the queue in its order."""

import json
import re
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

_ID = re.compile(r"\b((?:job|ds|ans)_[0-9a-f]+)(@[0-9]+)?")
_JOBS = sa.table("jobs", sa.column("id"), *(sa.column(name, sa.JSON) for name in ("spec", "result", "artifacts")))


def upgrade() -> None:
    mentions = op.create_table(
        "mentions",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("is_base", sa.Boolean(), nullable=False),
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_mentions_job_id"),
        sa.PrimaryKeyConstraint("name", "is_base", "job_id", name="pk_mentions"),
    )
    last = ""
    while (
        jobs := op.get_bind().execute(sa.select(_JOBS).where(_JOBS.c.id > last).order_by(_JOBS.c.id).limit(1000)).all()
    ):
        op.bulk_insert(mentions, [row for job in jobs for row in _mentions_of(job)])
        last = jobs[-1].id
    op.create_index("ix_mentions_job_id", "mentions", ["job_id"])
    op.create_index("ix_datasets_sha256", "datasets", ["sha256"])
    op.drop_index("ix_jobs_status_queue_turn", "jobs")
    op.create_index(
        "ix_jobs_in_line", "jobs", ["status", "queue", "project", "resources", sa.desc("priority"), "turn", "id"]
    )


def _mentions_of(job: Any) -> Iterator[dict[str, Any]]:
    settings = {f"{field}={job.spec[field][:256]}" for field in ("model", "dataset") if job.spec.get(field)}
    named = _ids_in(job.spec | {"labels": None}) | settings
    is_adapter = "adapter_config.json" in job.artifacts.get("model", {}).get("files", {})
    bases = _ids_in((job.result or {}).get("base_model")) if is_adapter else set()
    for is_base, names in ((False, named), (True, bases)):
        yield from ({"name": name, "is_base": is_base, "job_id": job.id} for name in names)


def _ids_in(value: Any) -> set[str]:
    return {name for owner, step in _ID.findall(json.dumps(value)) for name in (owner, owner + step)}
