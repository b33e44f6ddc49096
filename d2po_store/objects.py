"""The object store: a folder or an S3 bucket."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import IO, Any, NotRequired, TypedDict, TypeVar
from urllib.parse import unquote, urlsplit

import obstore
from obstore.exceptions import PermissionDeniedError
from obstore.store import LocalStore, ObjectStore, S3Store, from_url

from d2po_core.checksums import checksum
from d2po_core.errors import DamagedObjectError
from d2po_store.outages import outlasting_outage

T = TypeVar("T")
_PART_BYTES = 32 * 2**20
_READ_BYTES = 2**20


class Folder(TypedDict):
    """Files stored under one prefix, with their sizes."""

    prefix: str
    files: dict[str, int]
    sha256: NotRequired[dict[str, str]]


class Objects:
    def __init__(self, url: str, patience: float = 0) -> None:
        self._root = Path(unquote(urlsplit(url).path)) if url.startswith("file:") else None
        self._patience = patience
        self._store: ObjectStore
        self._impatient: ObjectStore
        if self._root:
            self._store = self._impatient = LocalStore(self._root, mkdir=True, automatic_cleanup=True)
            return
        # Plain HTTP is used only if the operator's endpoint says so. `timeout` covers a whole download, however large.
        options: Any = {"allow_http": True, "timeout": timedelta(hours=12), "read_timeout": timedelta(seconds=120)}
        self._store = from_url(url, client_options=options, retry_config={"max_retries": 5})
        options = options | {"timeout": timedelta(seconds=3)}
        self._impatient = from_url(url, client_options=options, retry_config={"max_retries": 0})

    def ping(self) -> None:
        self._impatient.list_with_delimiter("ping")

    def put(self, key: str, content: Path | IO[bytes] | bytes) -> None:
        self._persisting(lambda: self._store.put(key, content, chunk_size=_PART_BYTES, max_concurrency=4))
        if self._root:  # the database is about to say that it exists, so it must survive a power cut
            with (self._root / key).open("rb") as file:
                os.fsync(file.fileno())

    def get(self, key: str) -> bytes | None:
        try:
            return self._persisting(lambda: bytes(self._store.get(key).bytes()))
        except FileNotFoundError:
            return None

    def stream(self, key: str, span: range | None = None) -> Iterator[bytes]:
        if span is not None and not span:
            return iter(())
        response = self._store.get(key, options={"range": (span.start, span.stop)} if span else None)
        return map(bytes, response.stream(_READ_BYTES))

    def presigned(self, key: str, lifetime: timedelta) -> str | None:
        return obstore.sign(self._store, "GET", key, lifetime) if isinstance(self._store, S3Store) else None

    def size(self, key: str) -> int | None:
        try:
            return self._persisting(lambda: self._store.head(key)["size"])
        except (FileNotFoundError, PermissionDeniedError):
            return None

    def sizes(self, prefix: str) -> dict[str, int]:
        return self._persisting(
            lambda: {item["path"]: item["size"] for batch in obstore.list(self._store, prefix) for item in batch}
        )

    def written_before(self, prefix: str, time: datetime) -> Iterator[str]:
        batches = obstore.list(self._store, prefix)
        return (item["path"] for batch in batches for item in batch if item["last_modified"] < time)

    def download(self, key: str, path: Path) -> Path:
        def once() -> None:
            with path.open("wb") as file:
                file.writelines(self.stream(key))

        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._persisting(once)
        except FileNotFoundError:
            raise DamagedObjectError(f"The object store has lost {key}.") from None
        return path

    def put_folder(self, prefix: str, folder: Path) -> Folder:
        files = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}
        for name, path in files.items():
            self.put(f"{prefix}/{name}", path)
        return {
            "prefix": prefix,
            "files": {name: path.stat().st_size for name, path in files.items()},
            "sha256": {name: checksum(path) for name, path in files.items()},
        }

    def download_folder(self, stored: Folder, folder: Path) -> Path:
        for name in stored["files"]:
            path = self.download(key := f"{stored['prefix']}/{name}", folder / name)
            if (expected := stored.get("sha256", {}).get(name)) and checksum(path) != expected:
                raise DamagedObjectError(f"{key} has changed since it was stored: its checksum does not match.")
        return folder

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            with suppress(FileNotFoundError):
                self._store.delete(key)

    def delete_unfinished(self, prefix: str) -> None:
        """A folder keeps what a killed writer had begun as `NAME#1`, which no listing shows."""
        if self._root:
            for path in [*self._root.glob(f"{prefix}#[0-9]"), *self._root.glob(f"{prefix}/**/*#[0-9]")]:
                path.unlink(missing_ok=True)

    def read_lines(self, key: str, offset: int, limit: int) -> tuple[list[bytes], int | None]:
        """Lines from a byte offset, and the offset after them unless that is the end."""
        size = self._store.head(key)["size"]
        chunks: list[bytes] = []
        found = 0
        for chunk in self.stream(key, range(offset, size)):
            chunks.append(chunk)
            found += chunk.count(b"\n")
            if found >= limit:
                break
        lines = b"".join(chunks).split(b"\n")[: min(found, limit)]
        offset += sum(len(line) + 1 for line in lines)
        return lines, offset if offset < size else None

    def _persisting(self, action: Callable[[], T]) -> T:
        return outlasting_outage(action, self._patience)
