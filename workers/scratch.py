"""The folder through which a supervisor and its job's processes talk."""

import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from d2po_store.outcomes import Outcome

_PREFIX, _LOCK = "d2po-job-", "in-use"
_LEAST_ROOM_BYTES = 32 * 2**20
_MOST_TELLING_FIRST = ("failed", "needs_smaller_plan", "interrupted", "finished", "crashed")


@dataclass(frozen=True)
class Scratch:
    folder: Path

    @property
    def log(self) -> Path:
        return self.folder / "log"

    @property
    def stop_request(self) -> Path:
        return self.folder / "stop"

    @property
    def pulse(self) -> Path:
        return self.folder / "pulse"

    def last_sign_of_progress(self) -> float:
        return max(path.stat().st_mtime for path in (self.log, self.pulse) if path.exists())

    def write_outcome(self, outcome: Outcome) -> None:
        draft = self.folder / f"{os.getpid()}.draft"
        draft.write_text(outcome.model_dump_json(), encoding="utf-8")
        draft.rename(draft.with_suffix(".outcome"))

    def read_outcome(self) -> Outcome | None:
        """When one rank fails, the others crash for want of it."""
        outcomes = [Outcome.model_validate_json(path.read_bytes()) for path in self.folder.glob("*.outcome")]
        return min(outcomes, key=lambda outcome: _MOST_TELLING_FIRST.index(outcome.ending), default=None)

    def exit_with_supervisor(self) -> None:
        """The supervisor holds our standard input open, so its end means that the worker was killed."""

        def watch() -> None:
            os.read(0, 1)
            shutil.rmtree(self.folder, ignore_errors=True)
            os._exit(1)

        threading.Thread(target=watch, daemon=True).start()


def is_disk_full(folder: Path | None) -> bool:
    """`folder` is the worker's D2PO_SCRATCH_DIR."""
    return shutil.disk_usage(folder or tempfile.gettempdir()).free < _LEAST_ROOM_BYTES


@contextmanager
def new_scratch(parent: Path | None) -> Iterator[Scratch]:
    with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent) as folder, FileLock(Path(folder, _LOCK)):
        yield Scratch(Path(folder).absolute())


def remove_abandoned(parent: Path | None) -> None:
    """What a power cut left behind. Other workers may share the folder, and hold the locks of their own."""
    for lock in Path(parent or tempfile.gettempdir()).glob(f"{_PREFIX}*/{_LOCK}"):
        with suppress(OSError), FileLock(lock, blocking=False):
            shutil.rmtree(lock.parent)
