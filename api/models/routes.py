"""Stored models, and their aliases."""

from functools import partial

from fastapi import APIRouter
from sqlalchemy import select

from api.paging import PagingParameter
from api.parameters import IdempotencyKey, StoreParameter
from d2po_core.errors import NotFoundError
from d2po_core.specs.base import Identifier
from d2po_store import models
from d2po_store.database import get_row
from d2po_store.tables import AliasRow, JobRow
from d2po_store.views.base import Page
from d2po_store.views.jobs import Kind
from d2po_store.views.models import Alias, AliasTarget, ModelImport, StoredModel

router = APIRouter(tags=["models"])


@router.post("/models", status_code=201)
def import_model(source: ModelImport, store: StoreParameter, idempotency_key: IdempotencyKey = None) -> StoredModel:
    """A worker copies the files. A spec may name the model before that is done."""
    with store.transition() as session:
        return models.describe(session, models.add_import(session, source, idempotency_key))


@router.get("/models")
def list_models(store: StoreParameter, paging: PagingParameter) -> Page[StoredModel]:
    """Trained and imported ones, the newest first."""
    has_model = JobRow.artifacts[("model", "prefix")].as_string().is_not(None)
    query = select(JobRow).where(JobRow.kind.in_(models.MODEL_KINDS), has_model | (JobRow.kind == Kind.IMPORT_MODEL))
    with store.read() as session:
        return paging.rows(session, query, JobRow.id, partial(models.describe, session), newest_first=True)


@router.get("/models/{model_id}")
def get_model(model_id: str, store: StoreParameter) -> StoredModel:
    """Its id is its job's, so it is downloaded and deleted under `/jobs`."""
    with store.read() as session:
        job = get_row(session, JobRow, model_id, "model")
        if not (job.has_model or job.kind == Kind.IMPORT_MODEL):
            raise NotFoundError(f"Job {job.id} has no model; its status is {job.status}.")
        return models.describe(session, job)


@router.put("/aliases/{name}")
def put_alias(name: Identifier, target: AliasTarget, store: StoreParameter) -> Alias:
    """Make the alias, or move it. What it names is never deleted."""
    with store.transition() as session:
        return models.describe_alias(session, models.set_alias(session, name, target.model))


@router.get("/aliases")
def list_aliases(store: StoreParameter, paging: PagingParameter) -> Page[Alias]:
    with store.read() as session:
        return paging.rows(session, select(AliasRow), AliasRow.name, partial(models.describe_alias, session))


@router.get("/aliases/{name}")
def get_alias(name: str, store: StoreParameter) -> Alias:
    with store.read() as session:
        return models.describe_alias(session, models.get_alias(session, name))


@router.delete("/aliases/{name}", status_code=204)
def delete_alias(name: str, store: StoreParameter) -> None:
    with store.transition() as session:
        session.delete(models.get_alias(session, name))
