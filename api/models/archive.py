"""Streams a stored folder as a tar. `tarfile` writes whole members only, which would hold gigabytes in memory."""

import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from d2po_store.objects import Folder, Objects

_END = bytes(2 * tarfile.BLOCKSIZE)


@dataclass(frozen=True)
class FolderArchive:
    objects: Objects
    folder: Folder
    modified: datetime

    @property
    def size(self) -> int:
        members = self.folder["files"].items()
        return len(_END) + sum(len(self._header(name, size)) + size + len(_padding(size)) for name, size in members)

    def __iter__(self) -> Iterator[bytes]:
        for name, size in self.folder["files"].items():
            yield self._header(name, size)
            yield from self.objects.stream(f"{self.folder['prefix']}/{name}")
            yield _padding(size)
        yield _END

    def _header(self, name: str, size: int) -> bytes:
        member = tarfile.TarInfo(name)
        member.size, member.mtime = size, int(self.modified.timestamp())
        return member.tobuf()


def _padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)
