"""Copies jobs to MLflow from the database, so that no job ever waits for it and an outage only delays the copy."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from sqlalchemy import select

from d2po_core.errors import NotFoundError
from d2po_store import ledger
from d2po_store.database import database_time
from d2po_store.due import claim_due
from d2po_store.notices import model_uri
from d2po_store.store import Store
from d2po_store.tables import JobRow, MetricsRow, TrackedRunRow
from d2po_store.views.jobs import Status

_HOLD = timedelta(minutes=2)
_AGAIN = timedelta(seconds=5)
_AFTER_A_REFUSAL = timedelta(hours=1)
_REFUSALS = ("INVALID_PARAMETER_VALUE", "RESOURCE_DOES_NOT_EXIST")
_STEPS_AT_ONCE = 500
_JOB_TAG = "d2po.job"
_RUN_STATUSES = {Status.SUCCEEDED: "FINISHED", Status.FAILED: "FAILED", Status.CANCELLED: "KILLED"}
_CLIENT_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
logger = logging.getLogger(__name__)


class Tracker:
    def __init__(self, store: Store) -> None:
        self.store = store

    @cached_property
    def _client(self) -> Any:
        os.environ.update(_CLIENT_DEFAULTS | os.environ)
        from mlflow import MlflowClient

        assert self.store.settings.mlflow_url
        return MlflowClient(self.store.settings.mlflow_url.get_secret_value())

    def export_due(self) -> None:
        while tracked := claim_due(self.store, TrackedRunRow, _HOLD):
            exported, delay = None, _AGAIN
            try:
                exported = self._export(tracked)
            except Exception as error:
                # A run that was deleted there must not hold up the others. An outage holds up all alike.
                if getattr(error, "error_code", None) not in _REFUSALS:
                    raise
                logger.warning("MLflow refuses job %s: %s", tracked.job_id, error)
                delay = _AFTER_A_REFUSAL
            finally:
                self._note(tracked, exported, delay)

    def _note(self, tracked: TrackedRunRow, exported: JobRow | None, delay: timedelta) -> None:
        with suppress(NotFoundError), self.store.write() as session:
            job = ledger.get_job(session, tracked.job_id, lock=True)
            is_done = exported and job.status != Status.RUNNING and _state(job) == _state(exported)
            tracked.due_at = None if is_done else database_time(session) + delay
            session.merge(tracked)

    def _export(self, tracked: TrackedRunRow) -> JobRow | None:
        """The job as it was exported, unless steps remain."""
        from mlflow.entities import Metric, Param, RunTag

        with self.store.read() as session:
            job = ledger.get_job(session, tracked.job_id)
            unsent = select(MetricsRow).where(MetricsRow.job_id == job.id, MetricsRow.step > tracked.step)
            steps = session.scalars(unsent.order_by(MetricsRow.step).limit(_STEPS_AT_ONCE)).all()
            parent = session.get(TrackedRunRow, job.parent_id) if job.parent_id else None
        tracked.run_id = tracked.run_id or self._find_or_create_run(job)
        figures = [(row.step, row.figures) for row in steps]
        figures += [(0, {"result": job.result})] * job.status.has_ended
        # MLflow drops a value that it has already, if the time is the same too. So a repeat after a crash is harmless.
        metrics = [
            Metric(name, value, _milliseconds(job.created_at) + step, step)
            for step, values in figures
            for name, value in _flat(values)
            if type(value) in (int, float)
        ]
        # A parameter can never change, so they wait until the defaults are resolved.
        spec = job.resolved_spec or (job.spec if job.status == Status.SUCCEEDED else {})
        logged = self._client.get_run(tracked.run_id).data.params
        params = [Param(name, str(value)) for name, value in _flat(spec | {"labels": {}}) if name not in logged]
        tags = dict(_flat({"label": job.labels})) | {
            "d2po.status": job.status,
            "d2po.model_uri": model_uri(job, self.store.settings),
            "mlflow.parentRunId": parent and parent.run_id,
        }
        self._client.log_batch(tracked.run_id, metrics, params, [RunTag(k, str(v)) for k, v in tags.items() if v])
        tracked.step = steps[-1].step if steps else tracked.step
        if len(steps) == _STEPS_AT_ONCE:
            return None
        if job.finished_at:
            self._client.set_terminated(tracked.run_id, _RUN_STATUSES[job.status], _milliseconds(job.finished_at))
        else:
            self._client.update_run(tracked.run_id, "RUNNING")
        return job

    def _find_or_create_run(self, job: JobRow) -> str:
        name = f"d2po/{job.project}"
        experiment = self._client.get_experiment_by_name(name)
        experiment_id = experiment.experiment_id if experiment else self._client.create_experiment(name)
        runs = self._client.search_runs([experiment_id], f"tags.`{_JOB_TAG}` = '{job.id}'") or [
            self._client.create_run(experiment_id, _milliseconds(job.created_at), {_JOB_TAG: job.id}, job.id)
        ]
        return str(runs[0].info.run_id)


def _state(job: JobRow) -> tuple[Status, int]:
    return job.status, job.attempt


def _milliseconds(time: datetime) -> int:
    return int(time.timestamp() * 1000)


def _flat(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Dotted names, in the characters that MLflow takes."""
    if not isinstance(value, dict | list):
        yield path[1:251], value
        return
    for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
        if name not in ("lines", "problems"):
            yield from _flat(inner, f"{path}.{re.sub(r'[^A-Za-z0-9_-]', '_', str(name))}")
