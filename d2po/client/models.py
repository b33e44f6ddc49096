"""Stored models and their aliases."""

import tarfile
import tempfile
import time
from collections.abc import Iterator
from io import BufferedReader, RawIOBase
from pathlib import Path
from typing import Any

from d2po.client.connection import Connection, checked, once, route
from d2po_core.models.names import ALIAS_PREFIX, JOB_PREFIX
from d2po_store.views.models import Alias, Links, ModelFile, StoredModel


class Models(Connection):
    def import_model(
        self, bucket: str, folder: str, *, wait: bool = True, idempotency_key: str | None = None
    ) -> StoredModel:
        """From a registered bucket. With `wait`, return once the model is `ready` or has `failed`."""
        source = {"bucket": {"name": bucket, "key": folder.rstrip("/")}}
        model = self._one(StoredModel, "POST", "/models", json=source, headers=once(idempotency_key))
        while wait and model.status == "importing":
            time.sleep(0.2)
            model = self.model(model.id)
        return model

    def model(self, model_id: str) -> StoredModel:
        return self._one(StoredModel, "GET", route("models", self._owner(model_id)))

    def models(self) -> Iterator[StoredModel]:
        return self._all(StoredModel, "/models")

    def set_alias(self, name: str, model: str) -> Alias:
        """`model` is a job's id, `job:ID`, `job:ID@STEP` or `alias:NAME`."""
        return self._one(
            Alias, "PUT", route("aliases", name), json={"model": model if ":" in model else JOB_PREFIX + model}
        )

    def alias(self, name: str) -> Alias:
        return self._one(Alias, "GET", route("aliases", name))

    def aliases(self) -> Iterator[Alias]:
        return self._all(Alias, "/aliases")

    def delete_alias(self, name: str) -> None:
        self._delete("aliases", name)

    def model_files(self, job_id: str) -> Iterator[ModelFile]:
        return self._all(ModelFile, route("jobs", self._owner(job_id), "model", "files"))

    def links(self, job_id: str, *, seconds: int = 3600) -> Links:
        """Addresses of the model's files that need no key."""
        return self._one(
            Links, "GET", route("jobs", self._owner(job_id), "model", "links"), params={"seconds": seconds}
        )

    def download(self, job_id: str, folder: str | Path) -> Path:
        """Unpack the model as `folder`, which must be new or empty. It appears whole or not at all."""
        folder = Path(folder).absolute()
        if folder.exists() and any(folder.iterdir()):
            raise FileExistsError(f"{folder} is not empty. Choose another folder.")
        with self._http.stream("GET", route("jobs", self._owner(job_id), "model")) as response:
            stream = BufferedReader(_Chunks(checked(response).iter_bytes()))
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".d2po-") as draft:
                with tarfile.open(fileobj=stream, mode="r|", bufsize=2**16) as archive:
                    archive.extractall(Path(draft, "model"), filter="data")
                Path(draft, "model").replace(folder)
        return folder

    def _owner(self, name: str) -> str:
        """The job of an id, of `job:ID` or of `alias:NAME`."""
        if name.startswith(ALIAS_PREFIX):
            name = self.alias(name.removeprefix(ALIAS_PREFIX)).model
        return name.removeprefix(JOB_PREFIX)


class _Chunks(RawIOBase):
    """A response's chunks as a file, for `tarfile`."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count
