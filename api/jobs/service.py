"""Accepts a spec, after checking all that can be known without a worker."""

from pathlib import PurePath

from pydantic import TypeAdapter
from sqlalchemy import select
from sqlalchemy.orm import Session

from api.datasets.service import check_of
from d2po_core.errors import ConflictError, InvalidSpecError, NotFoundError
from d2po_core.models import names
from d2po_core.specs import JobSpec, ModelJob, TrainSpec
from d2po_store import ledger
from d2po_store.attempts import get_checkpoint
from d2po_store.benchmarks import get_answers
from d2po_store.settings import Settings
from d2po_store.store import Store
from d2po_store.tables import JobRow
from d2po_store.templates import get_template
from d2po_store.views import Kind, Status

_SPECS: TypeAdapter[JobSpec] = TypeAdapter(JobSpec)


def read_job(store: Store, job_id: str) -> JobRow:
    with store.read() as session:
        return ledger.get_job(session, job_id)


def submit(store: Store, spec: JobSpec, idempotency_key: str | None) -> JobRow:
    with store.transition() as session:
        if idempotency_key and (job := session.scalar(select(JobRow).where(JobRow.idempotency_key == idempotency_key))):
            if _SPECS.validate_python(job.spec) != spec:  # a spec stored by an earlier version lacks later defaults
                raise ConflictError("That key was used for another spec.", field="Idempotency-Key")
            return job
        needs = _needs(session, spec, store.settings)
        return ledger.submit(session, spec.model_dump(mode="json"), needs=needs, idempotency_key=idempotency_key)


def submit_preview(store: Store, spec: TrainSpec, options: dict[str, int]) -> JobRow:
    stored = {"kind": Kind.PREVIEW.value, "spec": spec.model_dump(mode="json"), "options": options}
    with store.transition() as session:
        return ledger.submit(session, stored, needs=_needs(session, spec, store.settings))


def _needs(session: Session, spec: ModelJob, settings: Settings) -> list[JobRow]:
    """Check every name in the spec, and return the jobs whose outputs it takes."""
    needs = []
    for kind, field, name in spec.names():
        try:
            needs.append(_check_name(session, settings, kind, field, name))
        except NotFoundError as error:
            raise InvalidSpecError(str(error), field=field) from None
    for path, evaluation in spec.evaluations_by_path().items():
        if getattr(evaluation, "max_cost", None):
            _check_budget(spec, settings, path)
    return [job for job in needs if job]


def _check_name(session: Session, settings: Settings, kind: str, field: str, name: str) -> JobRow | None:
    match kind:
        case "dataset":
            return check_of(session, name, field)
        case "model" if job_id := names.job_id(name):
            return _model_job(session, job_id, names.checkpoint_step(name))
        case "model" if names.is_folder(name):
            names.check_under_roots(PurePath(name), settings.model_roots, field)
        case "judges" | "scorers":
            settings.server(kind, name, field)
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


def _model_job(session: Session, job_id: str, step: int | None) -> JobRow | None:
    job = session.get(JobRow, job_id)
    if job is None or job.kind != Kind.TRAIN:
        raise NotFoundError(f"There is no training job {job_id}.")
    if step:
        get_checkpoint(session, job_id, step)
    elif job.status.has_ended and not job.has_model:
        raise NotFoundError(f"Job {job_id} ended as {job.status}, without a model.")
    return None if step or job.has_model else job


def _check_budget(spec: ModelJob, settings: Settings, path: str) -> None:
    """A budget that cannot be counted would never stop anything. `path` is that of its evaluation."""
    for kind, field, name in spec.names():
        is_called = kind in ("judges", "scorers") and (field == "server" or field.startswith(f"{path}."))
        if is_called and not settings.server(kind, name, field).has_prices:
            raise InvalidSpecError(f"Server {name} is registered without prices.", field=f"{path}.max_cost")
