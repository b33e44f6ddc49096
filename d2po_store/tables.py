"""The schema. `migrations/` builds it."""

import secrets
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    Dialect,
    Double,
    Enum,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Text,
    UniqueConstraint,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship
from sqlalchemy.types import TypeDecorator

from d2po_core.models.names import JOB_PREFIX
from d2po_store.views.access import Role
from d2po_store.views.jobs import Kind, Queue, Status

_SERIAL = BigInteger().with_variant(Integer, "sqlite")  # SQLite counts up only INTEGER keys


def utc_now() -> datetime:
    return datetime.now(UTC)


class UtcDateTime(TypeDecorator[datetime]):
    """SQLite drops offsets without converting."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


def _as_text(kind: type[StrEnum]) -> Enum:
    return Enum(kind, native_enum=False, length=32, values_callable=lambda members: [each.value for each in members])


class Table(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: Text,
        float: Double,
        datetime: UtcDateTime,
        dict[str, Any]: JSON(none_as_null=True),
        list[Any]: JSON,
        Kind: _as_text(Kind),
        Queue: _as_text(Queue),
        Status: _as_text(Status),
        Role: _as_text(Role),
    }


class ProjectRow(Table):
    __tablename__ = "projects"

    name: Mapped[str] = mapped_column(primary_key=True)
    limits: Mapped[dict[str, Any]]
    secret: Mapped[str] = mapped_column(default=secrets.token_hex)
    """Signs its links."""
    created_at: Mapped[datetime] = mapped_column(default=utc_now)


class Owned:
    """A row that only its project's sessions see. See `Store.within`."""

    project: Mapped[str] = mapped_column()


class KeyRow(Owned, Table):
    __tablename__ = "api_keys"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    role: Mapped[Role]
    digest: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[datetime] = mapped_column(default=utc_now)
    revoked_at: Mapped[datetime | None]


class JobRow(Owned, Table):
    __tablename__ = "jobs"
    __table_args__ = (
        Index(None, "kind", "status"),
        Index(None, "parent_id", "project", "id"),
        Index(None, "project", "id"),
        Index(None, "project", "kind", "id"),
        Index(None, "project", "stored_bytes"),
        Index(None, "project", "status", "id"),
        UniqueConstraint("project", "idempotency_key"),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[Kind]
    status: Mapped[Status]
    queue: Mapped[Queue]
    turn: Mapped[str]
    """Orders the queue within a priority: the job's own id, or for a child its parent's turn."""
    priority: Mapped[int]
    labels: Mapped[dict[str, Any]]
    """The `labels` table indexes them."""
    resources: Mapped[str]
    """The spec's, as JSON text that the database can group by."""
    parent_id: Mapped[str | None] = mapped_column(ForeignKey("jobs.id"))
    idempotency_key: Mapped[str | None]
    request: Mapped[dict[str, Any] | None]
    """What a retry must repeat, where that is not `spec`."""
    spec: Mapped[dict[str, Any]]
    resolved_spec: Mapped[dict[str, Any] | None]
    model_versions: Mapped[dict[str, Any]] = mapped_column(default=dict)
    """What each model name meant when the job first loaded it."""
    attempt: Mapped[int] = mapped_column(default=0)
    crashes: Mapped[int] = mapped_column(default=0)
    """Since the last checkpoint."""
    memory_failures: Mapped[int] = mapped_column(default=0)
    halting_for: Mapped[str | None]
    seconds_run: Mapped[float] = mapped_column(default=0.0)
    """By the attempts that have ended, towards the time limit."""
    phase: Mapped[str | None]
    progress: Mapped[dict[str, Any] | None]
    waiting_for: Mapped[str | None]
    result: Mapped[dict[str, Any] | None]
    error: Mapped[dict[str, Any] | None]
    artifacts: Mapped[dict[str, Any]] = mapped_column(default=dict)
    """Where the job's outputs lie in the object store, by name."""
    usage: Mapped[dict[str, Any] | None]
    """Of servers, over all attempts."""
    gpu_hours: Mapped[float] = mapped_column(default=0.0)
    stored_bytes: Mapped[int] = mapped_column(BigInteger, default=0)
    created_at: Mapped[datetime] = mapped_column(default=utc_now)
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]

    @property
    def has_model(self) -> bool:
        return "model" in self.artifacts

    @property
    def why_unfinished(self) -> str:
        """Of a job that failed or was cancelled."""
        return str(self.error["message"]) if self.error else f"Job {self.id} was cancelled."

    @property
    def gate_passed(self) -> bool | None:
        results = (self.result or {}).get("evaluations", [self.result or {}])
        gates = [result["gate"]["passed"] for result in results if result.get("gate")]
        return all(gates) if gates and self.status == Status.SUCCEEDED else None


_SORT_OF_REQUEST = (JobRow.status, JobRow.queue, JobRow.project, JobRow.resources)
Index("ix_jobs_in_line", *_SORT_OF_REQUEST, JobRow.priority.desc(), JobRow.turn, JobRow.id)


class LabelRow(Table):
    __tablename__ = "labels"
    __table_args__ = (Index(None, "name", "value", "job_id"),)

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[str]


class MentionRow(Table):
    """An index of what each job names. See `mentions`."""

    __tablename__ = "mentions"

    name: Mapped[str] = mapped_column(primary_key=True)
    is_base: Mapped[bool] = mapped_column(primary_key=True)
    """The job's adapter is built on it. Otherwise its spec holds the name."""
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), primary_key=True, index=True)


class AliasRow(Owned, Table):
    __tablename__ = "aliases"

    project: Mapped[str] = mapped_column(primary_key=True, sort_order=-1)
    name: Mapped[str] = mapped_column(primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), index=True)
    step: Mapped[int | None]
    updated_at: Mapped[datetime]

    @property
    def model(self) -> str:
        return f"{JOB_PREFIX}{self.job_id}" + (f"@{self.step}" if self.step else "")


class DependencyRow(Table):
    __tablename__ = "dependencies"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    needs_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), primary_key=True, index=True)


class DatasetRow(Owned, Table):
    """A dataset's status, counts and records are those of the job that checks or generates it."""

    __tablename__ = "datasets"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    size_bytes: Mapped[int | None] = mapped_column(BigInteger)
    sha256: Mapped[str | None] = mapped_column(index=True)
    """Of an upload. An import's are known only to its check."""
    check_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), index=True)
    created_at: Mapped[datetime] = mapped_column(default=utc_now)
    check: Mapped[JobRow] = relationship(lazy="joined")


class ChatTemplateRow(Owned, Table):
    __tablename__ = "chat_templates"

    project: Mapped[str] = mapped_column(primary_key=True, sort_order=-1)
    name: Mapped[str] = mapped_column(primary_key=True)
    template: Mapped[str]


class AnswerSetRow(Owned, Table):
    __tablename__ = "answer_sets"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    count: Mapped[int]
    size_bytes: Mapped[int]
    created_at: Mapped[datetime] = mapped_column(default=utc_now)


class ReplyRow(Owned, Table):
    """A verdict or an answer, under a hash of everything that could change it."""

    __tablename__ = "replies"

    project: Mapped[str] = mapped_column(primary_key=True, sort_order=-1)
    key: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[dict[str, Any]]
    created_at: Mapped[datetime] = mapped_column(default=utc_now)


class BallotBoxRow(Owned, Table):
    """One job's verdicts on whole models."""

    __tablename__ = "ballot_boxes"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    board: Mapped[str] = mapped_column(index=True)
    judge: Mapped[dict[str, Any]]
    prompt_set: Mapped[str]
    entrants: Mapped[list[Any]]
    ballots: Mapped[list[Any]] = mapped_column(deferred=True)
    created_at: Mapped[datetime] = mapped_column(default=utc_now)


class VoteRow(Table):
    __tablename__ = "votes"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    reviewer: Mapped[str] = mapped_column(primary_key=True)
    item: Mapped[int] = mapped_column(primary_key=True)
    """The line of the evaluation's verdicts, from 0."""
    outcome: Mapped[float]
    """For the evaluated model: 1, ½ or 0."""
    judges_outcome: Mapped[float | None]
    created_at: Mapped[datetime] = mapped_column(default=utc_now)


class ServerTurnRow(Table):
    __tablename__ = "server_turns"

    server: Mapped[str] = mapped_column(primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"))
    attempt: Mapped[int]


class EventRow(Table):
    __tablename__ = "events"
    __table_args__ = (Index(None, "job_id", "id"),)

    id: Mapped[int] = mapped_column(_SERIAL, primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"))
    kind: Mapped[str]
    message: Mapped[str]
    data: Mapped[dict[str, Any]]
    created_at: Mapped[datetime] = mapped_column(default=utc_now)


class LogRow(Table):
    __tablename__ = "logs"
    __table_args__ = (Index(None, "job_id", "id"),)

    id: Mapped[int] = mapped_column(_SERIAL, primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"))
    attempt: Mapped[int]
    line: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=utc_now)


class MetricsRow(Table):
    __tablename__ = "metrics"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    step: Mapped[int] = mapped_column(primary_key=True)
    figures: Mapped[dict[str, Any]]


class CheckpointRow(Table):
    __tablename__ = "checkpoints"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    step: Mapped[int] = mapped_column(primary_key=True)
    attempt: Mapped[int]
    folder: Mapped[dict[str, Any]]
    created_at: Mapped[datetime] = mapped_column(default=utc_now)

    @property
    def size_bytes(self) -> int:
        return sum(self.folder["files"].values())


class WorkerRow(Table):
    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    pool: Mapped[str]
    queues: Mapped[list[Any]]
    gpus: Mapped[list[Any]]
    address: Mapped[str | None]
    takes_one_job: Mapped[bool]
    expires_at: Mapped[datetime]


class SeatRow(Table):
    """One worker's part in one attempt. Its devices stay taken until its processes are gone or its lease ends."""

    __tablename__ = "seats"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    attempt: Mapped[int] = mapped_column(primary_key=True)
    node: Mapped[int] = mapped_column(primary_key=True)
    nodes: Mapped[int]
    worker_id: Mapped[str] = mapped_column(index=True)
    slot: Mapped[str | None]
    """The worker's light or CPU slot, for a seat without GPUs."""
    gpus: Mapped[list[Any]]
    meeting_point: Mapped[str | None]
    """On the first node: the address and port at which the others join it."""
    started_at: Mapped[datetime | None]
    is_leaving: Mapped[bool] = mapped_column(default=False)
    """Its worker was told to stop, so it is no crash if the worker is killed before it has."""
    expires_at: Mapped[datetime]

    @property
    def is_light(self) -> bool:
        return self.slot == f"{self.worker_id}/{Queue.LIGHT}"


class WebhookRow(Owned, Table):
    __tablename__ = "webhooks"

    id: Mapped[str] = mapped_column(primary_key=True)
    url: Mapped[str]
    events: Mapped[list[Any]]
    secret: Mapped[str]
    may_be_private: Mapped[bool]
    """The operator registered it, so it may lie inside the service's own network."""
    is_active: Mapped[bool] = mapped_column(default=True)
    created_at: Mapped[datetime] = mapped_column(default=utc_now)


class DeliveryRow(Owned, Table):
    __tablename__ = "deliveries"
    __table_args__ = (Index(None, "webhook_id", "id"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    webhook_id: Mapped[str] = mapped_column(ForeignKey("webhooks.id"))
    payload: Mapped[dict[str, Any]]
    status: Mapped[str] = mapped_column(default="pending")
    attempts: Mapped[list[Any]] = mapped_column(default=list)
    due_at: Mapped[datetime | None] = mapped_column(index=True)
    created_at: Mapped[datetime] = mapped_column(default=utc_now)


class TrackedRunRow(Table):
    """How much of a job MLflow has."""

    __tablename__ = "tracked_runs"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    run_id: Mapped[str | None]
    step: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[datetime | None] = mapped_column(index=True)


class TrashRow(Table):
    """A folder of the object store in which whatever no row refers to is to be removed."""

    __tablename__ = "trash"

    id: Mapped[int] = mapped_column(_SERIAL, primary_key=True)
    prefix: Mapped[str]
    due_at: Mapped[datetime] = mapped_column(index=True)
