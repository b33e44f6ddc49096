"""Datasets and chat templates."""

import json
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from d2po.client.connection import Connection, as_body, once, route
from d2po_core.data.records import Record
from d2po_core.specs import DatasetSource
from d2po_store.views.datasets import ChatTemplate, Dataset


class Datasets(Connection):
    def upload(
        self,
        path: str | Path,
        *,
        fields: Mapping[str, str] | None = None,
        prompts_only: bool = False,
        skip_malformed: bool = False,
        wait: bool = True,
        idempotency_key: str | None = None,
    ) -> Dataset:
        """`fields` maps our names to the file's. With `wait`, return once the dataset is `ready` or `invalid`."""
        form = {
            "fields": json.dumps(dict(fields or {})),
            "prompts_only": prompts_only,
            "skip_malformed": skip_malformed,
        }
        with Path(path).open("rb") as file:
            return self._add_dataset(wait, idempotency_key, data=form, files={"file": (Path(path).name, file)})

    def import_dataset(
        self, source: DatasetSource | Mapping[str, Any], *, wait: bool = True, idempotency_key: str | None = None
    ) -> Dataset:
        """From the hub, from a registered bucket, or as a mix of other datasets."""
        return self._add_dataset(wait, idempotency_key, json=as_body(source))

    def register_template(self, name: str, template: str) -> ChatTemplate:
        return self._one(ChatTemplate, "POST", "/chat-templates", json={"name": name, "template": template})

    def template(self, name: str) -> ChatTemplate:
        return self._one(ChatTemplate, "GET", route("chat-templates", name))

    def templates(self) -> Iterator[ChatTemplate]:
        return self._all(ChatTemplate, "/chat-templates")

    def dataset(self, dataset_id: str) -> Dataset:
        return self._one(Dataset, "GET", route("datasets", dataset_id))

    def datasets(self, *, sha256: str | None = None) -> Iterator[Dataset]:
        """The newest first. With `sha256`, the uploads of that file."""
        return self._all(Dataset, "/datasets", sha256=sha256)

    def rows(self, dataset_id: str) -> Iterator[Record]:
        return self._all(Record, route("datasets", dataset_id, "rows"))

    def delete_dataset(self, dataset_id: str) -> None:
        self._delete("datasets", dataset_id)

    def _add_dataset(self, wait: bool, idempotency_key: str | None, **body: Any) -> Dataset:
        dataset = self._one(Dataset, "POST", "/datasets", headers=once(idempotency_key), **body)
        while wait and dataset.status == "validating":
            time.sleep(0.1)
            dataset = self.dataset(dataset.id)
        return dataset
