"""Projects and their keys."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated

from pydantic import Field

from d2po_core.specs.base import MAX_COUNT, Identifier, ShortText, Spec
from d2po_store.views.base import View

OPERATORS_PROJECT = "default"
"""Its admins run the service."""
Quota = Annotated[int, Field(ge=0, lt=2**62)]


class Role(StrEnum):
    READ = "read"
    WRITE = "write"
    ADMIN = "admin"


class Limits(Spec):
    """`null` is no limit."""

    max_queued_jobs: Quota | None = Field(None, description="Waiting, queued or paused. More are refused.")
    max_running_jobs: Quota | None = Field(None, description="More stay queued.")
    max_stored_bytes: Quota | None = Field(None, description="Datasets, answers, checkpoints, models and results.")
    requests_per_minute: int | None = Field(12_000, ge=1, le=MAX_COUNT, description="Of each key, at each API process.")
    buckets: list[Identifier] = Field(
        [], max_length=100, description="Those of `D2PO_BUCKETS` that it may use. `default` may use all."
    )


class ProjectUsage(View):
    queued_jobs: int
    running_jobs: int
    stored_bytes: int


class Project(View):
    name: str
    limits: Limits
    usage: ProjectUsage
    created_at: datetime


class KeyRequest(Spec):
    name: ShortText = Field(description="Who or what holds it.")
    role: Role
    project: Identifier | None = Field(None, description="Unset: the caller's. Only the operator may name another.")


class ApiKey(View):
    id: str
    name: str
    role: Role
    project: str
    created_at: datetime
    revoked_at: datetime | None


class NewKey(ApiKey):
    key: str = Field(description="Shown only this once.")


class Identity(View):
    key_id: str
    role: Role
    is_operator: bool
    project: Project
