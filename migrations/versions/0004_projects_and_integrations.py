"""Projects and keys, labels, aliases, webhooks, tracking and the trash. What is stored goes to project `default`."""

import secrets
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"
_TIME = sa.DateTime(timezone=True)
_JSON = sa.JSON(none_as_null=True)


def _required(name: str, kind: Any = sa.Text) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def _of_job(table: str) -> list[Any]:
    return [_required("job_id"), sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=f"fk_{table}_job_id")]


def _create(table: str, key: list[str], *parts: Any) -> sa.Table:
    return op.create_table(table, *parts, sa.PrimaryKeyConstraint(*key, name=f"pk_{table}"))


def _index(table: str, *columns: str) -> None:
    op.create_index(f"ix_{table}_{'_'.join(columns)}", table, columns)


def _add_filled(table: str, **columns: tuple[Any, Any]) -> None:
    """Each with its type, and the value that existing rows get."""
    for name, (kind, value) in columns.items():
        op.add_column(table, sa.Column(name, kind, nullable=False, server_default=value))
    with op.batch_alter_table(table) as altered:
        for name, (kind, _) in columns.items():
            altered.alter_column(name, existing_type=kind, server_default=None)


def upgrade() -> None:
    now = datetime.now(UTC)
    _add_access(now)
    _extend_jobs()
    _add_integrations(now)
    _restate_first_evaluations()


def _add_access(now: datetime) -> None:
    created = ("created_at", _TIME)
    projects = _create(
        "projects", ["name"], _required("name"), _required("limits", _JSON), _required("secret"), _required(*created)
    )
    op.bulk_insert(projects, [{"name": "default", "limits": {}, "secret": secrets.token_hex(), "created_at": now}])
    _create(
        "api_keys",
        ["id"],
        *map(_required, ("id", "project", "name", "digest")),
        _required("role", sa.String(32)),
        _required(*created),
        sa.Column("revoked_at", _TIME),
        sa.UniqueConstraint("digest", name="uq_api_keys_digest"),
    )
    for table in ("jobs", "datasets", "chat_templates", "answer_sets", "replies"):
        _add_filled(table, project=(sa.Text, "default"))
    for table, key in (("chat_templates", "name"), ("replies", "key")):
        with op.batch_alter_table(table) as altered:
            altered.drop_constraint(f"pk_{table}", type_="primary")
            altered.create_primary_key(f"pk_{table}", ["project", key])
    _add_filled("answer_sets", size_bytes=(sa.Integer, "0"))
    _index("datasets", "check_id")


def _extend_jobs() -> None:
    _add_filled(
        "jobs",
        priority=(sa.Integer, "0"),
        labels=(_JSON, "{}"),
        seconds_run=(sa.Double, "0"),
        stored_bytes=(sa.BigInteger, "0"),
    )
    with op.batch_alter_table("jobs") as jobs:
        jobs.add_column(sa.Column("request", _JSON))
        jobs.add_column(sa.Column("halting_for", sa.Text))
        jobs.drop_constraint("uq_jobs_idempotency_key", type_="unique")
        jobs.create_unique_constraint("uq_jobs_project", ["project", "idempotency_key"])
    op.drop_index("ix_jobs_kind_id")
    op.drop_index("ix_jobs_parent_id")
    _index("jobs", "kind", "status")
    _index("jobs", "parent_id", "project", "id")
    for columns in (["id"], ["kind", "id"], ["status", "id"], ["stored_bytes"]):
        _index("jobs", "project", *columns)
    _add_filled("workers", takes_one_job=(sa.Boolean, sa.false()))
    _add_filled("seats", is_leaving=(sa.Boolean, sa.false()))
    _create("labels", ["job_id", "name"], *_of_job("labels"), _required("name"), _required("value"))
    _index("labels", "name", "value", "job_id")
    _create(
        "aliases",
        ["project", "name"],
        *map(_required, ("project", "name")),
        *_of_job("aliases"),
        sa.Column("step", sa.Integer),
        _required("updated_at", _TIME),
    )
    _index("aliases", "job_id")


def _add_integrations(now: datetime) -> None:
    _create(
        "webhooks",
        ["id"],
        *map(_required, ("id", "project", "url", "secret")),
        _required("events", sa.JSON),
        _required("may_be_private", sa.Boolean),
        _required("is_active", sa.Boolean),
        _required("created_at", _TIME),
    )
    _create(
        "deliveries",
        ["id"],
        *map(_required, ("id", "project", "webhook_id", "status")),
        _required("payload", _JSON),
        _required("attempts", sa.JSON),
        sa.Column("due_at", _TIME),
        _required("created_at", _TIME),
        sa.ForeignKeyConstraint(["webhook_id"], ["webhooks.id"], name="fk_deliveries_webhook_id"),
    )
    _index("deliveries", "webhook_id", "id")
    _create(
        "tracked_runs",
        ["job_id"],
        *_of_job("tracked_runs"),
        sa.Column("run_id", sa.Text),
        _required("step", sa.Integer),
        sa.Column("due_at", _TIME),
    )
    serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    trash = _create("trash", ["id"], _required("id", serial), _required("prefix"), _required("due_at", _TIME))
    for table in ("deliveries", "tracked_runs", "trash"):
        _index(table, "due_at")
    # Sweeping a job's folder removes what its dead attempts left, and measures the rest.
    jobs = sa.table("jobs", sa.column("id", sa.Text))
    op.execute(trash.insert().from_select(["prefix", "due_at"], sa.select("jobs/" + jobs.c.id, sa.literal(now, _TIME))))


def _restate_first_evaluations() -> None:
    """Under schema 0001 an evaluation was always `custom`, of its parent against that job's starting model."""
    documents = (sa.column(name, _JSON) for name in ("spec", "result", "artifacts"))
    jobs = sa.table("jobs", sa.column("id"), sa.column("kind"), sa.column("parent_id"), *documents)
    database = op.get_bind()
    for job in database.execute(sa.select(jobs).where(jobs.c.kind == "evaluate")).all():
        if "evaluation" in job.spec:
            continue
        parent = database.execute(sa.select(jobs).where(jobs.c.id == job.parent_id)).one()
        spec = {name: job.spec.pop(name) for name in ("kind", "resources")}
        changes = {"spec": spec | {"model": f"job:{parent.id}", "evaluation": job.spec}}
        if result := job.result:
            changes["artifacts"] = {"verdicts": job.artifacts["comparisons"]}
            changes["result"] = result = result | {
                "benchmark": "custom",
                "model": {"name": f"job:{parent.id}"},
                "baseline": {"name": parent.spec["model"]},
                "judge": result["judge"] | {"name": result["judge"]["model"]},
                "lengths": {"model": result["lengths"]["trained"], "baseline": result["lengths"]["base"]},
                "gate": None,
                "comparable_with_leaderboard": False,
                "not_comparable_because": ["the prompts are your own"],
            }
            restated = [each | result if each["id"] == job.id else each for each in parent.result["evaluations"]]
            database.execute(
                jobs.update().where(jobs.c.id == parent.id).values(result=parent.result | {"evaluations": restated})
            )
        database.execute(jobs.update().where(jobs.c.id == job.id).values(changes))
