"""Accepts a spec, after checking all that can be known without a worker."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import TypeVar

from pydantic import ValidationError
from sqlalchemy.orm import Session

from d2po_core.errors import D2poError, InvalidSpecError, NotFoundError, named_by
from d2po_core.judging.servers import ServerKind
from d2po_core.models import names
from d2po_core.scoring.assets import assets_of
from d2po_core.specs import AnalyzeSpec, EvaluateSpec, ModelJob, TrainSpec
from d2po_core.specs.kinds import JOB_SPECS, Pipeline
from d2po_core.specs.on_policy import GenerateSpec
from d2po_core.specs.sweeps import SweepSpec
from d2po_store import ledger, models, projects
from d2po_store.benchmarks import get_answers
from d2po_store.database import settings_of
from d2po_store.datasets import add_made_by, check_of
from d2po_store.idempotency import Retry
from d2po_store.placement import Request, gpus_wanted
from d2po_store.seats import connected_workers
from d2po_store.settings import Settings
from d2po_store.store import Store
from d2po_store.tables import JobRow
from d2po_store.templates import get_template
from d2po_store.views.jobs import Kind, Queue, Status

AnyJob = TypeVar("AnyJob", bound=ModelJob)
_PREVIEW_SECONDS = 600


def read_job(store: Store, job_id: str) -> JobRow:
    with store.read() as session:
        return ledger.get_job(session, job_id)


def evaluations_hint(job: JobRow) -> str:
    ids = [each["id"] for each in (job.result or {}).get("evaluations", [])]
    return f"This job's are {', '.join(ids)}." if ids else f"This is a {job.status} {job.kind} job."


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
    spec = _with_fixed_names(session, spec, steps)
    stored, needs = spec.model_dump(mode="json"), _needs(session, spec)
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
            needs=_needs(session, spec),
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


def _has_much_to_lose(session: Session, spec: ModelJob) -> bool:
    """Whether a model or file that cannot be fetched would be found only with GPUs reserved, or after training."""
    fetches = any(kind == "model" and names.is_on_hub(name) for kind, _, name in spec.names())
    if not fetches and not any(map(assets_of, spec.evaluations_by_path().values())):
        return False
    workers = connected_workers(session)
    takes_gpus = gpus_wanted(Request("", Queue.MAIN, spec.resources), workers) or not workers
    return bool(takes_gpus or getattr(spec, "evaluations", None) or isinstance(spec, SweepSpec))


def _needs(session: Session, spec: ModelJob) -> list[JobRow]:
    """Check every name in the spec, and return the jobs whose outputs it takes."""
    needs = []
    for kind, field, name in spec.names():
        with named_by(field):
            needs.append(_check_name(session, kind, field, name))
    for prefix, part in spec.budgeted_parts().items():
        if getattr(part, "max_cost", None):
            _check_budget(spec, settings_of(session), prefix)
    if isinstance(spec, EvaluateSpec | AnalyzeSpec) and spec.model and names.job_id(spec.model):
        _check_lack_of_origin(session, spec)
    return [job for job in needs if job]


def _check_name(session: Session, kind: str, field: str, name: str) -> JobRow | None:
    match kind:
        case "dataset":
            return check_of(session, name, field)
        case "model" if names.job_id(name):
            job = models.model_job(session, name)
            return None if names.checkpoint_step(name) or job.has_model else job
        case "model" if names.is_folder(name):
            names.check_under_roots(PurePath(name), settings_of(session).model_roots, field)
        case ServerKind():
            settings_of(session).server(kind, name, field)
        case "bucket":
            projects.bucket_url(session, name, field)
        case "template":
            get_template(session, name)
        case "answers":
            get_answers(session, name)
        case "evaluation":
            job = ledger.get_job(session, name)
            is_arena_hard = job.spec.get("evaluation", {}).get("benchmark") == "arena_hard"
            if not is_arena_hard or job.status in (Status.FAILED, Status.CANCELLED):
                raise NotFoundError(f"Job {name} is not an Arena-Hard evaluation, or did not succeed.")
            return job
    return None


def _check_lack_of_origin(session: Session, spec: EvaluateSpec | AnalyzeSpec) -> None:
    if models.model_job(session, str(spec.model)).kind == Kind.IMPORT_MODEL and (fields := spec.inherited_fields()):
        raise InvalidSpecError("Is required, since the model was imported and not trained here.", field=fields[0])


def _check_budget(spec: ModelJob, settings: Settings, prefix: str) -> None:
    """A budget that cannot be counted would never stop anything. `prefix` is that of its fields."""
    for kind, field, name in spec.names():
        is_called = field == "server" or field.startswith(prefix)
        if is_called and isinstance(kind, ServerKind) and not settings.server(kind, name, field).has_prices:
            raise InvalidSpecError(f"Server {name} is registered without prices.", field=f"{prefix}max_cost")
