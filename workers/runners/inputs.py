"""Fetches what a spec names."""

from functools import partial

from d2po_core.models.sources import ModelFinder
from d2po_core.specs import AnalyzeSpec, TrainSpec
from d2po_core.training.resolve import Inputs
from d2po_store.templates import get_template
from workers.host import JobHost


def model_finder(host: JobHost, *, weights: bool = True) -> ModelFinder:
    return ModelFinder(
        roots=host.settings.model_roots,
        pinned=lambda name: host.attempt.job().model_versions.get(name),
        pin=host.attempt.pin_model,
        fetch_job_model=partial(host.fetch_job_model, weights=weights),
        weights=weights,
    )


def fetch_inputs(host: JobHost, spec: TrainSpec | AnalyzeSpec, *, weights: bool = True) -> Inputs:
    host.progress("fetching")
    finder = model_finder(host, weights=weights)
    records = {field: host.fetch_records(dataset_id) for field, dataset_id in spec.dataset_ids().items()}
    template = spec.chat_template
    return Inputs(
        model=finder.find(spec.model),
        reference=finder.find(spec.reference_model, "reference_model") if spec.reference_model else None,
        records=records["dataset"],
        validation_records=records.get("validation_dataset"),
        chat_template=template and host.attempt.read(lambda session: get_template(session, template)),
    )
