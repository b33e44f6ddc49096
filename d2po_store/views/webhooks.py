"""Webhook targets, and what was sent to them."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field, HttpUrl

from d2po_core.specs.base import Spec
from d2po_store.views.base import View

EventType = Literal[
    "job.waiting",
    "job.queued",
    "job.running",
    "job.paused",
    "job.succeeded",
    "job.failed",
    "job.cancelled",
    "dataset.ready",
    "dataset.invalid",
    "model.ready",
    "model.failed",
]


class WebhookRequest(Spec):
    url: HttpUrl
    events: list[EventType] = Field([], max_length=100, description="Empty: all.")


class Webhook(View):
    id: str
    url: str = Field(description="Without its user, password and query, which may be secret.")
    events: list[str]
    is_active: bool = Field(description="False once the target has answered 410.")
    created_at: datetime


class NewWebhook(Webhook):
    secret: str = Field(description="Verifies the signatures. Shown only this once.")


class DeliveryAttempt(View):
    at: datetime
    status_code: int | None = None
    error: str | None = None


class Delivery(View):
    id: str = Field(description="Its `webhook-id`, which is the same on every attempt.")
    payload: dict[str, Any]
    status: Literal["pending", "delivered", "failed"]
    attempts: list[DeliveryAttempt]
    due_at: datetime | None
    created_at: datetime
