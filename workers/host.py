"""Connects a run to the ledger and the object store."""

import json
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from filelock import FileLock
from obstore.exceptions import PermissionDeniedError, UnauthenticatedError

from d2po_core.errors import DamagedObjectError, InvalidSpecError
from d2po_store import ledger, projects
from d2po_store.attempts import Attempt
from d2po_store.datasets import get_dataset
from d2po_store.layout import cache_folder
from d2po_store.objects import Folder, Objects
from d2po_store.outcomes import Outcome
from d2po_store.tables import DatasetRow, JobRow
from d2po_store.views.jobs import Kind
from workers.scratch import Scratch

_REPORT_SECONDS = 0.5
_TIMED_CHECKPOINTS_KEPT = 2
_OTHER_NODES_SECONDS = 3600
_BUCKET_OUTAGE_SECONDS = 60
"""Short, since it holds the light slot and a restart loses little."""


@dataclass(frozen=True)
class ObjectCache:
    objects: Objects
    folder: str

    def keys(self, prefix: str) -> list[str]:
        return [key.removeprefix(f"{self.folder}/") for key in self.objects.sizes(f"{self.folder}/{prefix}")]

    def get(self, key: str) -> bytes | None:
        return self.objects.get(f"{self.folder}/{key}")

    def download(self, key: str, path: Path) -> bool:
        with suppress(DamagedObjectError):
            return bool(self.objects.download(f"{self.folder}/{key}", path))
        return False

    def put(self, key: str, value: bytes | Path) -> None:
        self.objects.put(f"{self.folder}/{key}", value)


class JobHost:
    def __init__(self, attempt: Attempt, scratch: Scratch) -> None:
        self.attempt = attempt
        self.job = attempt.job()
        self.settings = attempt.store.settings
        self.objects = attempt.store.objects
        self.scratch = scratch.folder
        self.cache = ObjectCache(self.objects, cache_folder(self.job.project))
        self.memory_failures = self.job.memory_failures
        self._stop_request, self._pulse = scratch.stop_request, scratch.pulse
        self._speaks = os.environ.get("RANK", "0") == "0"
        self._phase = ""
        self._phase_start = (0.0, 0)
        self._reported_at = 0.0

    def progress(self, phase: str, done: int = 0, total: int = 0) -> None:
        self.pulse()
        now = time.monotonic()
        if not self._speaks or (phase == self._phase and done < total and now - self._reported_at < _REPORT_SECONDS):
            return
        if phase != self._phase:
            self._phase, self._phase_start = phase, (now, done)
            _log(f"Phase: {phase}.")
        started, first = self._phase_start
        left = (now - started) / (done - first) * (total - done) if done > first else None
        self.attempt.set_progress(phase, {"done": done, "total": total, "seconds_left": left} if total else None)
        self._reported_at = now

    def event(self, kind: str, message: str, **data: Any) -> None:
        if self._speaks:
            _log(message)
            self.attempt.add_event(kind, message, data)

    def pulse(self) -> None:
        with suppress(OSError):
            self._pulse.touch()

    def stop_requested(self) -> bool:
        return self._stop_request.exists()

    def resolved(self, spec: dict[str, Any]) -> None:
        if self._speaks:
            self.attempt.set_resolved_spec(spec)

    def metrics(self, step: int, values: dict[str, Any]) -> None:
        if self._speaks:
            self.attempt.add_metrics(step, values)

    def fetch_checkpoint(self, folder: Path) -> bool:
        damaged = None
        while latest := self.attempt.rewind(damaged):
            try:
                self.objects.download_folder(cast(Folder, latest.folder), folder)
                return True
            except DamagedObjectError as error:
                shutil.rmtree(folder)
                damaged, message = latest.step, f"The checkpoint of step {latest.step} is damaged, and is dropped."
                self.attempt.add_event("warning", f"{message} {error}", {"code": "checkpoint_damaged"})
        return False

    def store_checkpoint(self, step: int, folder: Path, all_files: list[str]) -> None:
        prefix, receipts = self.attempt.key(f"checkpoint-{step}"), self.attempt.key(f"receipts-{step}")
        stored = self.objects.put_folder(prefix, folder)
        if not self._speaks:
            self.objects.put(f"{receipts}/{os.environ['RANK']}", json.dumps(stored).encode())
            return
        deadline = time.monotonic() + _OTHER_NODES_SECONDS
        while set(stored["files"]) != set(all_files):
            if time.monotonic() > deadline:
                raise TimeoutError("another node did not upload its part")
            time.sleep(0.2)
            for part in (json.loads(self.objects.get(key) or b"") for key in self.objects.sizes(receipts)):
                stored["files"] |= part["files"]
                stored["sha256"] |= part["sha256"]
        asked_for = self.job.spec["training"]["checkpoint_every"]
        self.attempt.add_checkpoint(step, stored, keep=None if asked_for else _TIMED_CHECKPOINTS_KEPT)

    def children(self, job: JobRow, kind: Kind) -> Sequence[JobRow]:
        return self.attempt.read(lambda session: ledger.children_of(session, job.id, [kind]))

    def dataset(self, dataset_id: str) -> DatasetRow:
        return self.attempt.read(lambda session: get_dataset(session, dataset_id))

    def fetch_records(self, dataset_id: str) -> Path:
        dataset = self.dataset(dataset_id)
        path = self.scratch / dataset.id
        with FileLock(path.with_suffix(".lock")):  # the ranks of a node share one copy
            return path if path.exists() else self.objects.download(dataset.check.artifacts["records"], path)

    def fetch_verdicts(self, evaluation: JobRow) -> list[dict[str, Any]]:
        path = self.objects.download(evaluation.artifacts["verdicts"], self.scratch / f"verdicts-{evaluation.id}")
        return list(map(json.loads, path.read_bytes().splitlines()))

    @cached_property
    def files(self) -> Path:
        """What is put in this folder becomes the job's files."""
        (folder := self.scratch / "files").mkdir()
        return folder

    def finished(
        self,
        result: dict[str, Any],
        *,
        artifacts: dict[str, Any] | None = None,
        ballot_box: dict[str, Any] | None = None,
    ) -> Outcome:
        """Report the result's warnings, and store the job's files."""
        for warning in result.get("warnings", []):
            self.event("warning", warning)
        artifacts = {"files": self.objects.put_folder(self.attempt.key("files"), self.files)} | (artifacts or {})
        result = json.loads(json.dumps(result | ({"leaderboard": ballot_box["board"]} if ballot_box else {})))
        return Outcome(ending="finished", result=result, artifacts=artifacts, ballot_box=ballot_box)

    @contextmanager
    def bucket(self, name: str, field: str) -> Iterator[Objects]:
        url = self.attempt.read(lambda session: projects.bucket_url(session, name, field))
        try:
            yield Objects(url, _BUCKET_OUTAGE_SECONDS)
        except (PermissionDeniedError, UnauthenticatedError) as error:
            raise InvalidSpecError(f"Bucket {name} refuses the worker's credentials.", field=field) from error

    def check_room(self, size: int) -> None:
        self.attempt.read(lambda session: projects.check_room(session, size))


def _log(line: str) -> None:
    with suppress(OSError):  # a full disk must not end a job that needs no more of it
        print(line)
