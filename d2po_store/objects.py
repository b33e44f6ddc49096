"""The object store: a folder or an S3 bucket."""

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import IO, Any, TypedDict
from urllib.parse import unquote, urlsplit

import obstore
from obstore.exceptions import PermissionDeniedError
from obstore.store import LocalStore, ObjectStore, from_url

_PART_BYTES = 32 * 2**20
_READ_BYTES = 2**20


class Folder(TypedDict):
    """Files stored under one prefix, with their sizes."""

    prefix: str
    files: dict[str, int]


class Objects:
    def __init__(self, url: str) -> None:
        self._root = Path(unquote(urlsplit(url).path)) if url.startswith("file:") else None
        self._store: ObjectStore
        self._impatient: ObjectStore
        if self._root:
            self._store = self._impatient = LocalStore(self._root, mkdir=True, automatic_cleanup=True)
            return
        # Plain HTTP is used only if the operator's endpoint says so. `timeout` covers a whole download, however large.
        options: Any = {"allow_http": True, "timeout": timedelta(hours=12), "read_timeout": timedelta(seconds=120)}
        self._store = from_url(url, client_options=options)
        options = options | {"timeout": timedelta(seconds=3)}
        self._impatient = from_url(url, client_options=options, retry_config={"max_retries": 0})

    def ping(self) -> None:
        self._impatient.list_with_delimiter("ping")

    def put(self, key: str, content: Path | IO[bytes] | bytes) -> None:
        self._store.put(key, content, chunk_size=_PART_BYTES, max_concurrency=4)
        if self._root:  # the database is about to say that it exists, so it must survive a power cut
            with (self._root / key).open("rb") as file:
                os.fsync(file.fileno())

    def get(self, key: str) -> bytes | None:
        try:
            return bytes(self._store.get(key).bytes())
        except FileNotFoundError:
            return None

    def stream(self, key: str, offset: int = 0) -> Iterator[bytes]:
        response = self._store.get(key, options={"range": {"offset": offset}} if offset else None)
        return map(bytes, response.stream(_READ_BYTES))

    def size(self, key: str) -> int | None:
        try:
            return self._store.head(key)["size"]
        except (FileNotFoundError, PermissionDeniedError):
            return None

    def sizes(self, prefix: str) -> dict[str, int]:
        return {item["path"]: item["size"] for batch in obstore.list(self._store, prefix) for item in batch}

    def download(self, key: str, path: Path) -> Path:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.writelines(self.stream(key))
        return path

    def put_folder(self, prefix: str, folder: Path) -> Folder:
        files = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}
        for name, path in files.items():
            self.put(f"{prefix}/{name}", path)
        return {"prefix": prefix, "files": {name: path.stat().st_size for name, path in files.items()}}

    def download_folder(self, stored: Folder, folder: Path) -> Path:
        for name in stored["files"]:
            self.download(f"{stored['prefix']}/{name}", folder / name)
        return folder

    def delete_folder(self, stored: Folder) -> None:
        for name in stored["files"]:
            with suppress(FileNotFoundError):
                self._store.delete(f"{stored['prefix']}/{name}")

    def read_lines(self, key: str, offset: int, limit: int) -> tuple[list[bytes], int | None]:
        """Lines from a byte offset, and the offset after them unless that is the end."""
        size = self._store.head(key)["size"]
        chunks: list[bytes] = []
        found = 0
        for chunk in self.stream(key, offset) if offset < size else ():
            chunks.append(chunk)
            found += chunk.count(b"\n")
            if found >= limit:
                break
        lines = b"".join(chunks).split(b"\n")[: min(found, limit)]
        offset += sum(len(line) + 1 for line in lines)
        return lines, offset if offset < size else None
