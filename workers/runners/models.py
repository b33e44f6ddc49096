"""Finds models on a job's behalf."""

from d2po_core.models.sources import ModelFinder
from workers.host import JobHost


def model_finder(host: JobHost) -> ModelFinder:
    return ModelFinder(
        roots=host.settings.model_roots,
        pinned=lambda name: host.attempt.job().model_versions.get(name),
        pin=host.attempt.pin_model,
        fetch_job_model=host.fetch_job_model,
    )
