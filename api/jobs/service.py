"""Accepts specs as jobs."""

from collections.abc import Mapping
from typing import TypeVar

from pydantic import ValidationError
from sqlalchemy.orm import Session

from api.jobs.checks import checked_needs
from d2po_core.errors import D2poError, InvalidSpecError, named_by
from d2po_core.models import names
from d2po_core.scoring.assets import assets_of
from d2po_core.specs import ModelJob, TrainSpec
from d2po_core.specs.kinds import JOB_SPECS, Pipeline
from d2po_core.specs.on_policy import GenerateSpec
from d2po_core.specs.sweeps import SweepSpec
from d2po_store import ledger, models, projects
from d2po_store.datasets import add_made_by
from d2po_store.idempotency import Retry
from d2po_store.placement import Request, gpus_wanted
from d2po_store.seats import connected_workers
from d2po_store.store import Store
from d2po_store.tables import JobRow
from d2po_store.views.jobs import Kind, Queue

AnyJob = TypeVar("AnyJob", bound=ModelJob)
_PREVIEW_SECONDS = 600


def submit(session: Session, spec: ModelJob, retry: Retry) -> JobRow:
    # Parsed, since a spec that an earlier version stored lacks later defaults.
    if job := retry.earlier(session, lambda earlier: JOB_SPECS.validate_python(earlier) == spec):
        return job
    projects.admit(session)
    retry.remember(job := _accept(session, spec, {}), spec.model_dump(mode="json"))
    return job


def submit_pipeline(session: Session, pipeline: Pipeline, idempotency_key: str | None) -> dict[str, JobRow]:
    order, request = pipeline.in_order(), pipeline.model_dump(mode="json")
    retries = {step: Retry(idempotency_key, f"pipeline\n{place}") for place, step in enumerate(sorted(order))}
    earlier = {
        step: retries[step].earlier(session, lambda old: old == request or Pipeline(**old) == pipeline)
        for step in order
    }
    if any(earlier.values()):
        return {step: job for step, job in earlier.items() if job}
    projects.admit(session, jobs=len(order))
    jobs: dict[str, JobRow] = {}
    for step in order:
        try:
            jobs[step] = _accept(session, pipeline.steps[step], jobs)
        except D2poError as error:
            error.field = f"steps.{step}.{error.field or ''}".rstrip(".")
            raise
        retries[step].remember(jobs[step], request)
    return jobs


def _accept(session: Session, spec: ModelJob, steps: Mapping[str, JobRow]) -> JobRow:
    spec = _without_idle_gpu(_with_fixed_names(session, spec, steps))
    stored, needs = spec.model_dump(mode="json"), checked_needs(session, spec)
    checks = [{"kind": Kind.CHECK_ACCESS.value, "spec": stored}] * _has_much_to_lose(session, spec)
    job = ledger.submit(session, stored, needs=needs, first=checks)
    if isinstance(spec, GenerateSpec):
        add_made_by(session, job, job.id, f"Answers by {spec.model}")
    return job


def submit_preview(store: Store, spec: TrainSpec, options: dict[str, int]) -> JobRow:
    with store.transition() as session:
        projects.admit(session)
        spec = _with_fixed_names(session, spec, {})
        stored = {"kind": Kind.PREVIEW.value, "spec": spec.model_dump(mode="json"), "options": options}
        return ledger.submit(
            session,
            stored | {"dataset": spec.dataset, "time_limit_seconds": _PREVIEW_SECONDS},
            needs=checked_needs(session, spec),
        )


def _with_fixed_names(session: Session, spec: AnyJob, steps: Mapping[str, JobRow]) -> AnyJob:
    """An alias means what it does now, wherever it moves later."""
    meanings = {}
    for kind, field, name in spec.names():
        if name.startswith(names.STEP_PREFIX):
            if not (step := steps.get(name.removeprefix(names.STEP_PREFIX))):
                raise InvalidSpecError(f"{name} is no step of this request. See POST /pipelines.", field=field)
            meanings[name] = names.JOB_PREFIX + step.id
        elif kind == "model" and name.startswith(names.ALIAS_PREFIX):
            with named_by(field):
                meanings[name] = models.without_alias(session, name)
    try:
        return spec.renamed(meanings) if meanings else spec
    except ValidationError as error:
        raise InvalidSpecError(f"With what its aliases stand for: {error.errors()[0]['msg']}.") from None


def _without_idle_gpu(spec: ModelJob) -> ModelJob:
    """Servers and uploaded answers are judged on the CPU, unless the spec asks otherwise."""
    resources = spec.resources
    if any(kind == "model" for kind, _, _ in spec.names()) or resources.gpus or resources.min_gpu_memory_gb:
        return spec
    return spec.model_copy(update={"resources": resources.model_copy(update={"gpus": 0})})


def _has_much_to_lose(session: Session, spec: ModelJob) -> bool:
    """Whether a model or file that cannot be fetched would be found only with GPUs reserved, or after training."""
    fetches = any(kind == "model" and names.is_on_hub(name) for kind, _, name in spec.names())
    if not fetches and not any(map(assets_of, spec.evaluations_by_path().values())):
        return False
    workers = connected_workers(session)
    takes_gpus = gpus_wanted(Request("", Queue.MAIN, spec.resources), workers) or not workers
    return bool(takes_gpus or getattr(spec, "evaluations", None) or isinstance(spec, SweepSpec))
