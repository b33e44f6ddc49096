"""Webhook targets and their delivery log. All of it needs an admin's key."""

import base64
import secrets

import httpx
from fastapi import APIRouter
from sqlalchemy import delete, select

from api.paging import PagingParameter
from api.parameters import Admin, StoreParameter
from d2po_core.errors import InvalidSpecError, NotFoundError, QuotaExceededError
from d2po_store.chores.webhooks import address_of
from d2po_store.database import database_time, get_row
from d2po_store.ids import new_id
from d2po_store.tables import DeliveryRow, WebhookRow
from d2po_store.views.base import Page
from d2po_store.views.webhooks import Delivery, NewWebhook, Webhook, WebhookRequest

router = APIRouter(prefix="/webhooks", tags=["webhooks"])
_MOST_TARGETS = 20


@router.post("", status_code=201)
def register_webhook(wanted: WebhookRequest, caller: Admin, store: StoreParameter) -> NewWebhook:
    """It hears of this project's jobs, datasets and imports."""
    try:
        url = httpx.URL(str(wanted.url))
    except httpx.InvalidURL as error:
        raise InvalidSpecError(str(error), field="url") from None
    if not caller.is_operator:
        address_of(url, may_be_private=False)
    target = WebhookRow(
        id=new_id("hook"),
        project=caller.project,
        url=str(url),
        events=wanted.events,
        secret=f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}",
        may_be_private=caller.is_operator,
    )
    with store.transition() as session:
        if len(session.scalars(select(WebhookRow.id)).all()) >= _MOST_TARGETS:
            raise QuotaExceededError(f"A project may have {_MOST_TARGETS} webhooks. Delete one.")
        session.add(target)
    return NewWebhook(**_describe(target).model_dump(), secret=target.secret)


@router.get("")
def list_webhooks(_: Admin, store: StoreParameter, paging: PagingParameter) -> Page[Webhook]:
    with store.read() as session:
        return paging.rows(session, select(WebhookRow), WebhookRow.id, _describe)


@router.delete("/{webhook_id}", status_code=204)
def delete_webhook(webhook_id: str, _: Admin, store: StoreParameter) -> None:
    with store.transition() as session:
        target = get_row(session, WebhookRow, webhook_id, "webhook")
        session.execute(delete(DeliveryRow).where(DeliveryRow.webhook_id == target.id))
        session.delete(target)


@router.get("/{webhook_id}/deliveries")
def list_deliveries(webhook_id: str, _: Admin, store: StoreParameter, paging: PagingParameter) -> Page[Delivery]:
    """The newest first."""
    with store.read() as session:
        query = select(DeliveryRow).filter_by(webhook_id=get_row(session, WebhookRow, webhook_id, "webhook").id)
        return paging.rows(session, query, DeliveryRow.id, Delivery.model_validate, newest_first=True)


@router.post("/{webhook_id}/deliveries/{delivery_id}/retry")
def retry_delivery(webhook_id: str, delivery_id: str, _: Admin, store: StoreParameter) -> Delivery:
    """Send it again now."""
    with store.write() as session:
        delivery = get_row(session, DeliveryRow, delivery_id, "delivery", lock=True)
        if delivery.webhook_id != webhook_id:
            raise NotFoundError("That delivery is another webhook's.")
        delivery.status, delivery.due_at = "pending", database_time(session)
    return Delivery.model_validate(delivery)


def _describe(target: WebhookRow) -> Webhook:
    view = Webhook.model_validate(target)
    view.url = str(httpx.URL(target.url).copy_with(userinfo=b"", query=None, fragment=None))
    return view
