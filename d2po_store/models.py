"""Stored models, which are what training jobs and imports leave, and the aliases that name them."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from d2po_core.errors import ConflictError, InvalidSpecError, NotFoundError, named_by
from d2po_core.models import names
from d2po_store import ledger, projects
from d2po_store.attempts import get_checkpoint
from d2po_store.database import project_of, settings_of, storable
from d2po_store.idempotency import Retry
from d2po_store.notices import model_uri
from d2po_store.objects import Folder, Objects
from d2po_store.tables import AliasRow, JobRow, utc_now
from d2po_store.views.jobs import Kind
from d2po_store.views.models import Alias, ModelImport, StoredModel

MODEL_KINDS = (Kind.TRAIN, Kind.IMPORT_MODEL)
RUN_RECORD, MODEL_CARD, MANIFEST = PAPERS = ("d2po_run.json", "README.md", "d2po_manifest.json")
"""They lie beside the weights, and are written again when evaluations add scores. So no row has their sizes."""


def model_job(session: Session, name: str) -> JobRow:
    """The job of `job:ID` or `job:ID@STEP`. It has that model, or may yet have."""
    job = session.get(JobRow, str(names.job_id(name)), with_for_update={"key_share": True})  # keeps its checkpoints
    if job is None or job.kind not in MODEL_KINDS:
        raise NotFoundError(f"There is no training job or imported model {names.job_id(name)!r:.80}.")
    if step := names.checkpoint_step(name):
        get_checkpoint(session, job.id, step)
    elif job.status.has_ended and not job.has_model:
        raise NotFoundError(f"Job {job.id} ended as {job.status}, without a model.")
    return job


def with_papers(objects: Objects, stored: Folder) -> Folder:
    sizes = {name: objects.size(f"{stored['prefix']}/{name}") for name in PAPERS}
    whole = stored.copy()
    whole["files"] = stored["files"] | {name: size for name, size in sizes.items() if size is not None}
    return whole


def add_import(session: Session, source: ModelImport, idempotency_key: str | None) -> JobRow:
    retry, spec = Retry(idempotency_key, "model"), {"kind": Kind.IMPORT_MODEL.value} | source.model_dump()
    if not (job := retry.earlier(session, lambda earlier: earlier == spec)):
        projects.bucket_url(session, source.bucket.name, "bucket.name")
        projects.admit(session)
        retry.remember(job := ledger.submit(session, spec), spec)
    return job


def describe(session: Session, job: JobRow) -> StoredModel:
    has_failed = job.status.has_ended and not job.has_model
    return StoredModel(
        id=job.id,
        name=names.JOB_PREFIX + job.id,
        origin="trained" if job.kind == Kind.TRAIN else "imported",
        status="ready" if job.has_model else "failed" if has_failed else "importing",
        error=job.why_unfinished if has_failed else None,
        size_bytes=sum(job.artifacts["model"]["files"].values()) if job.has_model else None,
        model_uri=model_uri(job, settings_of(session)),
        aliases=sorted(session.scalars(select(AliasRow.name).filter_by(job_id=job.id, step=None))),
        labels=job.labels,
        created_at=job.created_at,
    )


def get_alias(session: Session, name: str) -> AliasRow:
    if (alias := session.get(AliasRow, (project_of(session), storable(name)))) is None:
        raise NotFoundError(f"There is no alias {name!r:.80}.")
    return alias


def without_alias(session: Session, name: str) -> str:
    is_alias = name.startswith(names.ALIAS_PREFIX)
    return get_alias(session, name.removeprefix(names.ALIAS_PREFIX)).model if is_alias else name


def set_alias(session: Session, name: str, model: str) -> AliasRow:
    if not names.is_stored(model):
        raise InvalidSpecError("An alias names a stored model: job:ID or job:ID@STEP.", field="model")
    with named_by("model"):
        job = model_job(session, model := without_alias(session, model))
    if not (step := names.checkpoint_step(model)) and not job.has_model:
        raise ConflictError(f"Job {job.id} has no model yet.", field="model")
    return session.merge(AliasRow(project=job.project, name=name, job_id=job.id, step=step, updated_at=utc_now()))


def describe_alias(session: Session, alias: AliasRow) -> Alias:
    uri = None if alias.step else model_uri(ledger.get_job(session, alias.job_id), settings_of(session))
    return Alias(name=alias.name, model=alias.model, model_uri=uri, updated_at=alias.updated_at)
