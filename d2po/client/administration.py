"""Projects, keys, webhooks and workers."""

from collections.abc import Iterator, Sequence
from typing import Any

from d2po.client.connection import Connection, checked, route
from d2po_store.views.access import ApiKey, Identity, NewKey, Project
from d2po_store.views.webhooks import Delivery, NewWebhook, Webhook
from d2po_store.views.workers import WorkerStatus


class Administration(Connection):
    def me(self) -> Identity:
        return self._one(Identity, "GET", "/me")

    def workers(self) -> Iterator[WorkerStatus]:
        return self._all(WorkerStatus, "/workers")

    def readiness(self) -> dict[str, bool]:
        """Which of the database, the object store and the broker answer."""
        response = self._http.get("/readyz")
        is_an_answer = response.headers.get("content-type") == "application/json"
        return dict((response if is_an_answer else checked(response)).json())

    def prometheus(self) -> str:
        return self._request("GET", "/metrics").text

    def projects(self) -> Iterator[Project]:
        return self._all(Project, "/projects")

    def set_project(self, name: str, **limits: Any) -> Project:
        """Make the project, or replace all its limits."""
        return self._one(Project, "PUT", route("projects", name), json=limits)

    def create_key(self, name: str, role: str, project: str | None = None) -> NewKey:
        return self._one(
            NewKey, "POST", "/keys", json={"name": name, "role": role, "project": project}, repeatable=False
        )

    def keys(self) -> Iterator[ApiKey]:
        return self._all(ApiKey, "/keys")

    def revoke_key(self, key_id: str) -> ApiKey:
        return self._one(ApiKey, "POST", route("keys", key_id, "revoke"))

    def add_webhook(self, url: str, events: Sequence[str] = ()) -> NewWebhook:
        return self._one(NewWebhook, "POST", "/webhooks", json={"url": url, "events": list(events)}, repeatable=False)

    def webhooks(self) -> Iterator[Webhook]:
        return self._all(Webhook, "/webhooks")

    def delete_webhook(self, webhook_id: str) -> None:
        self._delete("webhooks", webhook_id)

    def deliveries(self, webhook_id: str) -> Iterator[Delivery]:
        """The newest first."""
        return self._all(Delivery, route("webhooks", webhook_id, "deliveries"))

    def retry_delivery(self, webhook_id: str, delivery_id: str) -> Delivery:
        return self._one(Delivery, "POST", route("webhooks", webhook_id, "deliveries", delivery_id, "retry"))
