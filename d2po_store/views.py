"""What the API answers and the client returns. Imports nothing heavy."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from d2po_core.specs.base import Identifier

T = TypeVar("T")


class Status(StrEnum):
    WAITING = "waiting"
    """For other jobs to end. Holds no worker."""
    QUEUED = "queued"
    RUNNING = "running"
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
    CHECK_DATASET = "check_dataset"
    PREVIEW = "preview"


class Queue(StrEnum):
    MAIN = "main"
    LIGHT = "light"
    """Short work with a slot of its own on each worker, so that it never waits behind training."""


class View(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class Page(View, Generic[T]):
    items: list[T]
    next_cursor: str | None = Field(description="Pass it as `cursor` for the next page. Null on the last one.")


class FieldError(View):
    field: str | None
    message: str


class Problem(View):
    """RFC 9457."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    code: str
    field: str | None = None
    errors: list[FieldError] = []


class Failure(View):
    code: str
    message: str
    field: str | None = None
    details: dict[str, Any] | None = None


class RowProblem(View):
    line: int
    message: str


class RowCount(View):
    count: int
    lines: list[int] = Field(description="The first 20.")


class Dataset(View):
    id: str
    name: str
    status: Literal["validating", "ready", "invalid"]
    size_bytes: int | None
    sha256: str | None = Field(description="Of the file, or of an import's files end to end. Null for a mix.")
    created_at: datetime
    content_hash: str | None = Field(None, description="Of the rows as understood, whatever their format or layout.")
    source: dict[str, Any] | None = Field(None, description="Of an import or a mix. A hub revision is a commit.")
    layout: str | None = None
    rows: int | None = Field(None, description="Rows that can be trained on.")
    skipped: dict[str, RowCount] = Field({}, description="Well-formed rows that cannot be trained on, by reason.")
    duplicates: RowCount | None = Field(None, description="Rows that repeat an earlier one. They are kept.")
    malformed: int = 0
    problems: list[RowProblem] = Field([], description="The first 20 malformed rows.")
    error: str | None = Field(None, description="Why the dataset is invalid.")


class ChatTemplate(View):
    model_config = ConfigDict(extra="forbid")

    name: Identifier
    template: str = Field(min_length=1, pattern=r"^[^\x00]*$")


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
    phase: str | None
    progress: Progress | None
    waiting_for: str | None = Field(description="Why the job is not running, while it is waiting or queued.")
    attempt: int
    spec: dict[str, Any]
    resolved_spec: dict[str, Any] | None = Field(description="With the defaults that depend on model and data.")
    result: dict[str, Any] | None
    error: Failure | None
    has_model: bool
    gate_passed: bool | None = Field(description="Null unless the job has a gate and has succeeded.")
    usage: Usage | None = Field(description="Of servers, by an evaluation.")
    gpu_hours: float
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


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


class Verdict(View):
    value: float | str | None = Field(description="In the benchmark's terms, for the order shown. Null if it failed.")
    model_shown_first: bool | None = Field(None, description="Null where one answer is graded.")
    reply: str


class JudgedAnswer(View):
    id: str
    category: str
    turn: int = 1
    prompt: list[dict[str, Any]]
    answer: str
    baseline: str | None = None
    score: float | None = Field(description="From 0 to 1 against the baseline, or a rating. Null if it does not count.")
    verdicts: list[Verdict]


class AnswerSet(View):
    id: str
    name: str
    count: int
    created_at: datetime


class BenchmarkFile(View):
    benchmark: str
    name: str
    size_bytes: int | None = Field(description="Null until it is stored.")
    licence: str


class Gpu(View):
    id: str
    name: str
    memory_gb: float


class Worker(View):
    id: str
    pool: str
    queues: list[Queue]
    gpus: list[Gpu]
    address: str | None
