"""The folder through which a supervisor and its job's processes talk."""

import os
import shutil
import threading
from dataclasses import dataclass
from pathlib import Path

from d2po_store.ledger import Outcome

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
