"""Ends a training job once its evaluations have: adds their scores to the model's papers, and exports it."""

import json
from typing import Any

from d2po_core.errors import EvaluationFailedError
from d2po_core.specs.jobs import Export
from d2po_store.models import PAPERS, RUN_RECORD
from d2po_store.objects import Folder
from d2po_store.outcomes import Outcome
from d2po_store.views.jobs import Kind, Status
from workers.host import JobHost
from workers.runners.papers import put_papers


def run(host: JobHost) -> Outcome:
    children = host.children(host.job, Kind.EVALUATE)
    evaluations = [
        {"id": child.id, "status": child.status.value, "usage": child.usage, **(child.result or {})}
        for child in children
    ]
    result = (host.job.result or {}) | {"evaluations": evaluations}
    for evaluation in evaluations:
        for warning in evaluation.get("warnings", []):
            host.event("warning", warning, evaluation=evaluation["id"])
    stored = host.job.artifacts["model"]
    stored = stored | {"files": {name: size for name, size in stored["files"].items() if name not in PAPERS}}
    record = json.loads(
        host.objects.download(f"{stored['prefix']}/{RUN_RECORD}", host.scratch / RUN_RECORD).read_bytes()
    )
    record["result"]["evaluations"] = evaluations
    put_papers(host.objects, stored, record)
    for number, child in enumerate(children):
        if child.status != Status.SUCCEEDED:
            error = EvaluationFailedError(
                f"The model is trained and can be downloaded, but evaluation {child.id} did not finish. "
                f"{child.why_unfinished}",
                field=f"evaluations.{number}",
            )
            return Outcome(ending="failed", error=error.describe(), result=result)
    if export := host.job.spec.get("export"):
        result["exported_to"] = _export(host, Export(**export), stored, record)
    return Outcome(ending="finished", result=result)


def _export(host: JobHost, export: Export, stored: Folder, record: dict[str, Any]) -> str:
    """From the stored model, so that two attempts which overlap write the same bytes."""
    host.progress("exporting")
    prefix, folder = f"{export.prefix}/{host.job.id}", host.objects.download_folder(stored, host.scratch / "model")
    with host.bucket(export.bucket, "export.bucket") as bucket:
        put_papers(bucket, bucket.put_folder(prefix, folder), record)
    return f"{host.settings.buckets[export.bucket].rstrip('/')}/{prefix}"
