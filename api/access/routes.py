"""Projects and keys."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Request
from sqlalchemy import select

from api.paging import PagingParameter
from api.parameters import Admin, CallerParameter, Operator, StoreParameter, WholeStore
from d2po_core.errors import ForbiddenError
from d2po_core.specs.base import Identifier
from d2po_store import keys, projects
from d2po_store.database import get_row
from d2po_store.store import Store
from d2po_store.tables import KeyRow, ProjectRow, utc_now
from d2po_store.views.access import ApiKey, Identity, KeyRequest, Limits, NewKey, Project
from d2po_store.views.base import Page

router = APIRouter(tags=["access"])


@router.get("/me")
def identify(caller: CallerParameter, store: StoreParameter) -> Identity:
    """The key's role, and its project's limits and use."""
    with store.read() as session:
        project = projects.describe(session, projects.get_project(session, caller.project))
    return Identity(key_id=caller.key_id, role=caller.role, is_operator=caller.is_operator, project=project)


@router.get("/projects")
def list_projects(_: Operator, store: WholeStore, paging: PagingParameter) -> Page[Project]:
    with store.read() as session:
        return paging.rows(session, select(ProjectRow), ProjectRow.name, partial(projects.describe, session))


@router.put("/projects/{name}")
def put_project(name: Identifier, limits: Limits, _: Operator, store: WholeStore, request: Request) -> Project:
    """Make the project, or replace its limits."""
    with store.transition() as session:
        project = session.merge(ProjectRow(name=name, limits=limits.model_dump()))
        session.flush()
        described = projects.describe(session, project)
    request.app.state.callers.forget()
    return described


async def _in_reach(caller: Admin, store: WholeStore) -> Store:
    return store.within(None if caller.is_operator else caller.project)


KeyStore = Annotated[Store, Depends(_in_reach)]


@router.post("/keys", status_code=201)
def create_key(wanted: KeyRequest, caller: Admin, store: KeyStore) -> NewKey:
    project = wanted.project or caller.project
    if project != caller.project and not caller.is_operator:
        raise ForbiddenError("Only the operator makes keys for other projects.", field="project")
    with store.write() as session:
        return keys.add_key(session, project, wanted.name, wanted.role)


@router.get("/keys")
def list_keys(store: KeyStore, paging: PagingParameter) -> Page[ApiKey]:
    """The project's, or for the operator all. `D2PO_API_KEY` is not among them."""
    with store.read() as session:
        return paging.rows(session, select(KeyRow), KeyRow.id, ApiKey.model_validate, newest_first=True)


@router.post("/keys/{key_id}/revoke")
def revoke_key(key_id: str, store: KeyStore, request: Request) -> ApiKey:
    """Links that the key has signed end with it."""
    with store.write() as session:
        key = get_row(session, KeyRow, key_id, "key")
        key.revoked_at = key.revoked_at or utc_now()
    request.app.state.callers.forget()
    return ApiKey.model_validate(key)
