"""What a run needs from its surroundings, so that the same code runs in a worker, a script or a test."""

from dataclasses import dataclass, field
from pathlib import Path
from shutil import copytree
from typing import Any, Protocol


class Reporter(Protocol):
    def progress(self, phase: str, done: int = 0, total: int = 0) -> None: ...

    def event(self, kind: str, message: str, **data: Any) -> None: ...

    def pulse(self) -> None:
        """A sign of progress within a step, so that a slow one is not taken for a hang."""

    def stop_requested(self) -> bool: ...


class BlobCache(Protocol):
    """Immutable values that jobs share. Any of them may vanish."""

    def keys(self, prefix: str) -> list[str]: ...

    def get(self, key: str) -> bytes | None: ...

    def download(self, key: str, path: Path) -> bool: ...

    def put(self, key: str, value: bytes | Path) -> None: ...


class Host(Reporter, Protocol):
    """Every rank has one. Reports count from the first rank only."""

    @property
    def scratch(self) -> Path:
        """A folder that the ranks of one node share, and that is removed after the run."""

    @property
    def cache(self) -> BlobCache: ...

    @property
    def memory_failures(self) -> int:
        """How many earlier attempts ended for lack of memory."""

    def resolved(self, spec: dict[str, Any]) -> None: ...

    def metrics(self, step: int, values: dict[str, Any]) -> None: ...

    def fetch_checkpoint(self, folder: Path) -> bool:
        """Put the latest sound checkpoint's files in `folder`, if there is one. Called once a node."""

    def store_checkpoint(self, step: int, folder: Path, all_files: list[str]) -> None:
        """Keep this node's files. The checkpoint counts once `all_files` are kept. Called once a node, in a thread."""


@dataclass
class MemoryCache:
    values: dict[str, bytes] = field(default_factory=dict)

    def keys(self, prefix: str) -> list[str]:
        return [key for key in self.values if key.startswith(prefix)]

    def get(self, key: str) -> bytes | None:
        return self.values.get(key)

    def download(self, key: str, path: Path) -> bool:
        return key in self.values and path.write_bytes(self.values[key]) >= 0

    def put(self, key: str, value: bytes | Path) -> None:
        self.values[key] = value.read_bytes() if isinstance(value, Path) else value


@dataclass(kw_only=True)
class Recorder:
    """A reporter whose events stay in memory."""

    events: list[dict[str, Any]] = field(default_factory=list)

    def progress(self, phase: str, done: int = 0, total: int = 0) -> None:
        pass

    def event(self, kind: str, message: str, **data: Any) -> None:
        self.events.append({"kind": kind, "message": message, **data})

    def pulse(self) -> None:
        pass

    def stop_requested(self) -> bool:
        return False


@dataclass
class LocalHost(Recorder):
    """A host for scripts: reports stay in memory and checkpoints in a folder."""

    scratch: Path
    checkpoints: Path
    cache: BlobCache = field(default_factory=MemoryCache)
    memory_failures: int = 0
    spec: dict[str, Any] = field(default_factory=dict)
    steps: dict[int, dict[str, Any]] = field(default_factory=dict)

    def resolved(self, spec: dict[str, Any]) -> None:
        self.spec = spec

    def metrics(self, step: int, values: dict[str, Any]) -> None:
        self.steps[step] = values

    def fetch_checkpoint(self, folder: Path) -> bool:
        latest = max(self.checkpoints.glob("*"), key=lambda path: int(path.name), default=None)
        if latest:
            copytree(latest, folder)
        return latest is not None

    def store_checkpoint(self, step: int, folder: Path, all_files: list[str]) -> None:
        copytree(folder, self.checkpoints / str(step), dirs_exist_ok=True)
