"""Delivers webhooks by the Standard Webhooks specification, at least once each."""

import ipaddress
import json
import random
import socket
import threading
from datetime import timedelta
from functools import cache, partial
from typing import Any

import httpx
import standardwebhooks
from sqlalchemy import ColumnElement, update

from d2po_core.errors import InvalidSpecError, NotFoundError
from d2po_store.database import database_time, get_row
from d2po_store.due import claim_due
from d2po_store.outages import DATABASE_OUTAGES, outlasting_outage
from d2po_store.store import Store
from d2po_store.tables import DeliveryRow, WebhookRow, utc_now
from d2po_store.views.webhooks import DeliveryAttempt

BACKOFF_SECONDS = (2, 10, 60, 300, 1800, 7200, 18_000, 36_000, 72_000)
_TIMEOUT_SECONDS = 15
_HOLD = timedelta(seconds=4 * _TIMEOUT_SECONDS)
_TARGETS_AT_ONCE = 16


def address_of(url: httpx.URL, may_be_private: bool) -> str:
    """The address to connect to. The name is not looked up again, since its next answer could be another."""
    try:
        found = socket.getaddrinfo(url.raw_host, url.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise InvalidSpecError("The target's host name does not resolve.", field="url") from None
    addresses = sorted({ipaddress.ip_address(each[4][0]) for each in found}, key=lambda each: each.version)
    if not may_be_private and not all((getattr(each, "ipv4_mapped", None) or each).is_global for each in addresses):
        raise InvalidSpecError("Only the operator may register a target on a private network.", field="url")
    return str(addresses[0])


class Courier:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._busy: set[str] = set()
        """Each target gets one message at a time, so that a slow one delays only its own."""

    def send_due(self) -> None:
        while len(self._busy) < _TARGETS_AT_ONCE and (
            first := self._claim(DeliveryRow.webhook_id.not_in([*self._busy]))
        ):
            self._busy.add(first.webhook_id)
            threading.Thread(target=self._serve_target, args=(first,), daemon=True).start()

    def _claim(self, condition: ColumnElement[bool]) -> DeliveryRow | None:
        return claim_due(self.store, DeliveryRow, _HOLD, condition)

    def _serve_target(self, first: DeliveryRow) -> None:
        delivery: DeliveryRow | None = first
        try:
            while delivery:
                with self.store.read() as session:
                    target = get_row(session, WebhookRow, first.webhook_id, "webhook")
                outlasting_outage(partial(self._record, delivery, _post(target, delivery)))
                delivery = self._claim(DeliveryRow.webhook_id == first.webhook_id)
        except (NotFoundError, *DATABASE_OUTAGES):
            pass  # it was deleted, or it falls due again
        finally:
            self._busy.discard(first.webhook_id)

    def _record(self, claimed: DeliveryRow, attempt: DeliveryAttempt) -> None:
        with self.store.write() as session:
            delivery = get_row(session, DeliveryRow, claimed.id, "delivery", lock=True)
            delivery.attempts = [*delivery.attempts, attempt.model_dump(mode="json")]
            is_gone = attempt.status_code == httpx.codes.GONE
            if httpx.codes.is_success(attempt.status_code or 0):
                delivery.status, delivery.due_at = "delivered", None
            elif is_gone or len(delivery.attempts) > len(BACKOFF_SECONDS):
                delivery.status, delivery.due_at = "failed", None
            else:
                wait = BACKOFF_SECONDS[len(delivery.attempts) - 1] * random.uniform(1, 1.25)
                delivery.due_at = database_time(session) + timedelta(seconds=wait)
            if is_gone:
                session.execute(update(WebhookRow).filter_by(id=delivery.webhook_id).values(is_active=False))


def _post(target: WebhookRow, delivery: DeliveryRow) -> DeliveryAttempt:
    url, now, body = httpx.URL(target.url), utc_now(), json.dumps(delivery.payload)
    headers = {
        "host": url.netloc.decode(),
        "content-type": "application/json",
        "webhook-id": delivery.id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": standardwebhooks.Webhook(target.secret).sign(delivery.id, now, body),
    }
    try:
        pinned = url.copy_with(host=address_of(url, target.may_be_private))
        options: dict[str, Any] = {
            "content": body,
            "headers": headers,
            "extensions": {"sni_hostname": url.raw_host.decode()},
        }
        # No redirect is followed, and the answer's body is never read.
        with (
            httpx.Client(timeout=_TIMEOUT_SECONDS, verify=_trusted()) as http,
            http.stream("POST", pinned, **options) as answer,
        ):
            return DeliveryAttempt(at=now, status_code=answer.status_code)
    except InvalidSpecError as error:
        return DeliveryAttempt(at=now, error=str(error))
    except httpx.HTTPError as error:
        return DeliveryAttempt(at=now, error=f"The target did not answer ({type(error).__name__}).")


_trusted = cache(httpx.create_ssl_context)
