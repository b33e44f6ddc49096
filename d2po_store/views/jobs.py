"""Jobs, and what they report."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Literal

from pydantic import Field

from d2po_core.specs.base import Labels, Priority, Spec
from d2po_store.views.base import View


class Status(StrEnum):
    WAITING = "waiting"
    """For other jobs to end. Holds no worker."""
    QUEUED = "queued"
    RUNNING = "running"
    PAUSED = "paused"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def has_ended(self) -> bool:
        return self in (Status.SUCCEEDED, Status.FAILED, Status.CANCELLED)


class Kind(StrEnum):
    TRAIN = "train"
    EVALUATE = "evaluate"
    ANALYZE = "analyze"
    GENERATE = "generate"
    SWEEP = "sweep"
    TOURNAMENT = "tournament"
    PREPARE = "prepare"
    CHECK_DATASET = "check_dataset"
    CHECK_ACCESS = "check_access"
    IMPORT_MODEL = "import_model"
    PREVIEW = "preview"


class Queue(StrEnum):
    MAIN = "main"
    LIGHT = "light"
    """Short work with a slot of its own on each worker, so that it never waits behind training."""


class Failure(View):
    code: str
    message: str
    field: str | None = None
    details: dict[str, Any] | None = None


Halt = Literal["pause", "time_limit"]


class Progress(View):
    done: int
    total: int
    seconds_left: float | None = Field(description="In the current phase.")


class Usage(View):
    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: float | None = Field(None, description="Null if the servers have no prices.")


class Job(View):
    id: str
    kind: Kind
    status: Status
    parent_id: str | None
    labels: dict[str, str]
    priority: int
    halting_for: Halt | None = Field(description="Set while a running job checkpoints in order to stop.")
    phase: str | None
    progress: Progress | None
    waiting_for: str | None = Field(description="Why the job is not running, while it is waiting or queued.")
    attempt: int
    spec: dict[str, Any]
    resolved_spec: dict[str, Any] | None = Field(description="With the defaults that depend on model and data.")
    result: dict[str, Any] | None
    error: Failure | None
    has_model: bool
    model_uri: str | None = Field(None, description="The model's folder in object storage.")
    gate_passed: bool | None = Field(description="Null unless the job has a gate and has succeeded.")
    usage: Usage | None = Field(description="Of servers.")
    gpu_hours: float
    stored_bytes: int
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class PipelineJobs(View):
    jobs: dict[str, Job] = Field(description="By step, each after those that it waits for.")


class JobChange(Spec):
    labels: Labels | None = Field(None, description="In place of all that it has.")
    priority: Priority | None = None


class Metrics(View):
    """One update. The loss and rewards are those before it. What an objective or its rows lack is null."""

    step: int
    epoch: float
    loss: float
    reward_chosen: float | None = None
    reward_rejected: float | None = None
    reward_margin: float | None = None
    reward_accuracy: float | None = None
    logp_chosen: float | None = None
    logp_rejected: float | None = None
    log_ratio_chosen: float | None = None
    kl_baseline: float | None = None
    grad_norm: float
    learning_rate: float
    pairs: int
    tokens: int
    seconds: float
    pairs_per_second: float
    validation: dict[str, float] | None = Field(None, description="On the held-out pairs, after the update.")


class Event(View):
    id: int
    kind: str
    message: str
    data: dict[str, Any]
    created_at: datetime


class LogLine(View):
    id: int
    attempt: int
    line: str
    created_at: datetime


class Checkpoint(View):
    step: int
    attempt: int
    size_bytes: int
    created_at: datetime


class File(View):
    name: str
    size_bytes: int
