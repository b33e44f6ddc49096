"""Jobs, and what they report."""

import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import httpx

from d2po.client.connection import Connection, as_body, once, route
from d2po_core.models.names import JOB_PREFIX
from d2po_core.specs import JobSpec, TrainSpec
from d2po_store.views.base import Page
from d2po_store.views.diagnostics import Analysis, Preview, Sample
from d2po_store.views.jobs import Checkpoint, Event, File, Job, LogLine, Metrics, PipelineJobs


class Jobs(Connection):
    def preview(self, spec: TrainSpec | Mapping[str, Any], *, samples: int = 3, max_rows: int = 2000) -> Preview:
        """What the job would learn. Raises ApiError where it would fail on its data or its model's tokenizer."""
        options = {"samples": samples, "max_rows": max_rows}
        response = self._request("POST", "/jobs/preview", json=as_body(spec), params=options)
        while response.status_code == httpx.codes.ACCEPTED:
            response = self._request("GET", route("jobs", response.json()["id"], "preview"), params={"wait": 30})
        return Preview.model_validate_json(response.content)

    def reweigh(self, preview_id: str, **decay: Any) -> list[Sample]:
        """A preview's samples under another `gamma`, `decay`, `origin` or `tail_tolerance`."""
        return self._one(Page[Sample], "GET", route("jobs", preview_id, "preview", "samples"), params=decay).items

    def submit(self, spec: JobSpec | Mapping[str, Any], *, idempotency_key: str | None = None) -> Job:
        """Give a key of your own if the process that submits may itself be started again."""
        return self._one(Job, "POST", "/jobs", json=as_body(spec), headers=once(idempotency_key))

    def submit_pipeline(
        self, steps: Mapping[str, JobSpec | Mapping[str, Any]], *, idempotency_key: str | None = None
    ) -> dict[str, Job]:
        """All or none, returned in the order of their needs. `step:NAME` is another step's model or dataset."""
        body = {"steps": {name: as_body(spec) for name, spec in steps.items()}}
        return self._one(PipelineJobs, "POST", "/pipelines", json=body, headers=once(idempotency_key)).jobs

    def job(self, job_id: str) -> Job:
        return self._one(Job, "GET", route("jobs", job_id))

    def jobs(
        self,
        *,
        status: str | Sequence[str] = (),
        kind: str | None = None,
        parent: str | None = None,
        nested: bool = False,
        labels: Mapping[str, str] | None = None,
        model: str | None = None,
        dataset: str | None = None,
        created_after: datetime | None = None,
        created_before: datetime | None = None,
        page_size: int = 100,
    ) -> Iterator[Job]:
        """The newest first."""
        filters = {"status": status, "kind": kind, "parent": parent, "model": model, "dataset": dataset}
        label = [f"{name}={value}" for name, value in (labels or {}).items()]
        for name, moment in {"created_after": created_after, "created_before": created_before}.items():
            filters[name] = moment.astimezone().isoformat() if moment else None
        return self._all(Job, "/jobs", **filters, nested=nested, label=label, limit=page_size)

    def amend(self, job_id: str, *, labels: Mapping[str, str] | None = None, priority: int | None = None) -> Job:
        """`labels` replace all that the job has."""
        return self._one(Job, "PATCH", route("jobs", job_id), json={"labels": labels, "priority": priority})

    def delete(self, job_id: str) -> None:
        """A job that has ended, or an imported model, with all that it has stored."""
        self._delete("jobs", job_id.removeprefix(JOB_PREFIX))

    def pause(self, job_id: str) -> Job:
        """A running job becomes `paused` once it has stored a checkpoint."""
        return self._one(Job, "POST", route("jobs", job_id, "pause"))

    def cancel(self, job_id: str) -> Job:
        return self._one(Job, "POST", route("jobs", job_id, "cancel"))

    def resume(self, job_id: str) -> Job:
        """Go on with a paused or failed job, from where it was."""
        return self._one(Job, "POST", route("jobs", job_id, "resume"))

    def watch(self, job_id: str, *, every: float = 0.5) -> Iterator[Job]:
        """Yield the job again and again, until and including its end."""
        while not (job := self.job(job_id)).status.has_ended:
            yield job
            time.sleep(every)
        yield job

    def wait(self, job_id: str, *, timeout: float | None = None) -> Job:
        """Return the job once it has ended, in whichever way."""
        started = time.monotonic()
        for job in self.watch(job_id, every=0.2):
            if timeout is not None and not job.status.has_ended and time.monotonic() - started > timeout:
                raise TimeoutError(f"{job_id} is still {job.status} after {timeout:g} seconds")
        return job

    def metrics(self, job_id: str, *, after: int = 0, points: int | None = None) -> Iterator[Metrics]:
        return self._all(Metrics, route("jobs", job_id, "metrics"), cursor=after, points=points)

    def events(
        self, job_id: str, *, after: int = 0, kind: str | None = None, newest_first: bool = False
    ) -> Iterator[Event]:
        return self._all(Event, route("jobs", job_id, "events"), cursor=after, kind=kind, newest_first=newest_first)

    def logs(self, job_id: str, *, after: int = 0, newest_first: bool = False) -> Iterator[LogLine]:
        return self._all(LogLine, route("jobs", job_id, "logs"), cursor=after, newest_first=newest_first)

    def checkpoints(self, job_id: str) -> Iterator[Checkpoint]:
        return self._all(Checkpoint, route("jobs", job_id, "checkpoints"))

    def evaluations(self, job_id: str) -> Iterator[Job]:
        return self._all(Job, route("jobs", job_id, "evaluations"))

    def analysis(self, job_id: str) -> Analysis:
        return self._one(Analysis, "GET", route("jobs", job_id, "analysis"))

    def save_files(self, job_id: str, folder: str | Path) -> list[Path]:
        """Save what the job left beside any model, such as an analysis's pictures or an evaluation's exports."""
        names = [file.name for file in self._all(File, route("jobs", job_id, "files"))]
        paths = [Path(folder, Path(name).name) for name in names]
        if taken := [path for path in paths if path.exists()]:
            raise FileExistsError(f"{taken[0]} exists. Choose another folder.")
        for name, path in zip(names, paths, strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self._request("GET", route("jobs", job_id, "files", name)).content)
        return paths
