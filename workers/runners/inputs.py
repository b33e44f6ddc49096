"""Fetches what a spec names."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx
from filelock import FileLock
from huggingface_hub import constants

from d2po_core.errors import ModelNotFoundError
from d2po_core.models import names
from d2po_core.models.sources import HUB_ERRORS, ModelFinder
from d2po_core.specs import AnalyzeSpec, ModelJob, TrainSpec
from d2po_core.training.inputs import Inputs
from d2po_store import ledger
from d2po_store.attempts import get_checkpoint
from d2po_store.tables import JobRow
from d2po_store.templates import get_template
from d2po_store.views.jobs import Kind
from workers.host import JobHost


@dataclass(frozen=True)
class Origin:
    """The job that trained a model."""

    job: JobRow
    spec: TrainSpec


def origin_of(host: JobHost, model: str | None) -> Origin | None:
    """From then on, the models that that job started from mean the versions that it used."""
    if not (model and (job_id := names.job_id(model))):
        return None
    job = host.attempt.read(lambda session: ledger.get_job(session, job_id))
    if job.kind != Kind.TRAIN:
        return None
    spec = TrainSpec.model_validate(job.resolved_spec)
    for name in {spec.model, spec.reference_model} & job.model_versions.keys():
        host.attempt.pin_model(str(name), job.model_versions[str(name)])
    return Origin(job, spec)


def model_finder(host: JobHost, *, weights: bool = True) -> ModelFinder:
    return ModelFinder(
        roots=host.settings.model_roots,
        pinned=lambda name: host.attempt.job().model_versions.get(name),
        pin=host.attempt.pin_model,
        fetch_job_model=partial(_fetch_job_model, host, weights),
        weights=weights,
    )


def look_up_hub_models(host: JobHost, spec: ModelJob) -> None:
    """Fails where the hub refuses one, and pins the others' commits."""
    finder = model_finder(host, weights=False)
    for kind, field, name in spec.names():
        # Offline, only the cache of the worker that runs the job can tell.
        if kind == "model" and names.is_on_hub(name) and not constants.HF_HUB_OFFLINE:
            with suppress(*HUB_ERRORS, httpx.HTTPError):  # a hub that is down has not said no
                finder.find(name, field)


def fetch_template(host: JobHost, name: str | None) -> str | None:
    return name and host.attempt.read(lambda session: get_template(session, name))


def fetch_inputs(host: JobHost, spec: TrainSpec | AnalyzeSpec, *, weights: bool = True) -> Inputs:
    host.progress("fetching")
    finder, validation = model_finder(host, weights=weights), getattr(spec, "validation_dataset", None)
    return Inputs(
        model=finder.find(spec.model),
        reference=finder.find(spec.reference_model, "reference_model") if spec.reference_model else None,
        records=host.fetch_records(str(spec.dataset)),
        validation_records=validation and host.fetch_records(validation),
        chat_template=fetch_template(host, spec.chat_template),
    )


def _fetch_job_model(host: JobHost, weights: bool, name: str) -> Path:
    folder = host.scratch / name.removeprefix(names.JOB_PREFIX)
    with FileLock(folder.with_suffix(".lock")):  # the ranks of a node share one copy
        if folder.exists():
            return folder
        if step := names.checkpoint_step(name):
            origin = origin_of(host, name)
            assert origin is not None
            return (
                _fetch_checkpoint(host, origin, step, folder) if weights else _fetch_small_files(host, origin, folder)
            )
        job = host.attempt.read(lambda session: ledger.get_job(session, str(names.job_id(name))))
        if not job.has_model:
            raise ModelNotFoundError(f"Job {job.id} has no model.")
        stored = job.artifacts["model"]
        files = {file: size for file, size in stored["files"].items() if weights or not file.endswith(".safetensors")}
        return host.objects.download_folder(stored | {"files": files}, folder)


def _fetch_small_files(host: JobHost, origin: Origin, folder: Path) -> Path:
    """A checkpoint has the configuration of its job's start, and the tokenizer that the job trained with."""
    from d2po_core.models.export import export_tokenizer
    from d2po_core.models.loading import load_config, load_encoder

    start = model_finder(host, weights=False).find(origin.spec.model)
    load_config(start).save_pretrained(folder)
    export_tokenizer(load_encoder(start, fetch_template(host, origin.spec.chat_template)), folder)
    return folder


def _fetch_checkpoint(host: JobHost, origin: Origin, step: int, folder: Path) -> Path:
    from d2po_core.training.checkpoint_export import export_checkpoint

    stored = host.attempt.read(lambda session: get_checkpoint(session, origin.job.id, step))
    checkpoint = host.objects.download_folder(stored, folder.with_suffix(".checkpoint"))
    start, template = model_finder(host).find(origin.spec.model), fetch_template(host, origin.spec.chat_template)
    export_checkpoint(origin.spec.training, start, template, checkpoint, folder)
    shutil.rmtree(checkpoint)
    return folder
