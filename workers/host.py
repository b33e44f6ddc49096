"""Connects a run to the ledger and the object store."""

import os
import time
from pathlib import Path
from typing import Any

from filelock import FileLock

from d2po_store.attempts import Attempt
from d2po_store.datasets import get_dataset
from d2po_store.objects import Objects
from d2po_store.tables import DatasetRow
from workers.scratch import Scratch

_REPORT_SECONDS = 0.5
_TIMED_CHECKPOINTS_KEPT = 2
_OTHER_NODES_SECONDS = 3600


class ObjectCache:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    def keys(self, prefix: str) -> list[str]:
        return [key.removeprefix("cache/") for key in self._objects.sizes(f"cache/{prefix}")]

    def get(self, key: str) -> bytes | None:
        return self._objects.get(f"cache/{key}")

    def put(self, key: str, value: bytes) -> None:
        self._objects.put(f"cache/{key}", value)


class JobHost:
    def __init__(self, attempt: Attempt, scratch: Scratch) -> None:
        self.attempt = attempt
        self.job = attempt.job()
        self.settings = attempt.store.settings
        self.objects = attempt.store.objects
        self.scratch = scratch.folder
        self.cache = ObjectCache(self.objects)
        self.memory_failures = self.job.memory_failures
        self._stop_request = scratch.stop_request
        self._speaks = os.environ.get("RANK", "0") == "0"
        self._phase = ""
        self._phase_start = (0.0, 0)
        self._reported_at = 0.0

    def progress(self, phase: str, done: int = 0, total: int = 0) -> None:
        now = time.monotonic()
        if not self._speaks or (phase == self._phase and done < total and now - self._reported_at < _REPORT_SECONDS):
            return
        if phase != self._phase:
            self._phase, self._phase_start = phase, (now, done)
            print(f"Phase: {phase}.")
        started, first = self._phase_start
        left = (now - started) / (done - first) * (total - done) if done > first else None
        self.attempt.set_progress(phase, {"done": done, "total": total, "seconds_left": left} if total else None)
        self._reported_at = now

    def event(self, kind: str, message: str, **data: Any) -> None:
        if self._speaks:
            print(message)
            self.attempt.add_event(kind, message, data)

    def stop_requested(self) -> bool:
        return self._stop_request.exists()

    def resolved(self, spec: dict[str, Any]) -> None:
        if self._speaks:
            self.attempt.set_resolved_spec(spec)

    def metrics(self, step: int, values: dict[str, Any]) -> None:
        if self._speaks:
            self.attempt.add_metrics(step, values)

    def fetch_checkpoint(self, folder: Path) -> bool:
        latest = self.attempt.rewind()
        if latest:
            self.objects.download_folder(latest, folder)
        return latest is not None

    def store_checkpoint(self, step: int, folder: Path, all_files: list[str]) -> None:
        prefix = self.attempt.key(f"checkpoint-{step}")
        stored = self.objects.put_folder(prefix, folder)
        if not self._speaks:
            return
        deadline = time.monotonic() + _OTHER_NODES_SECONDS
        while set(stored["files"]) != set(all_files):
            if time.monotonic() > deadline:
                raise TimeoutError("another node did not upload its part")
            time.sleep(0.2)
            stored["files"] = {key.removeprefix(f"{prefix}/"): size for key, size in self.objects.sizes(prefix).items()}
        asked_for = self.job.spec["training"]["checkpoint_every"]
        self.attempt.add_checkpoint(step, stored, keep=None if asked_for else _TIMED_CHECKPOINTS_KEPT)

    def dataset(self, dataset_id: str) -> DatasetRow:
        return self.attempt.read(lambda session: get_dataset(session, dataset_id))

    def fetch_records(self, dataset_id: str) -> Path:
        dataset = self.dataset(dataset_id)
        path = self.scratch / dataset.id
        with FileLock(path.with_suffix(".lock")):  # the ranks of a node share one copy
            return path if path.exists() else self.objects.download(dataset.check.artifacts["records"], path)
