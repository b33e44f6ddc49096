"""API keys. Only their hashes are stored; they are random and long, so a fast hash is enough."""

import hashlib
import secrets

from sqlalchemy.orm import Session

from d2po_store.ids import new_id
from d2po_store.projects import get_project
from d2po_store.tables import KeyRow
from d2po_store.views.access import ApiKey, NewKey, Role


def digest_of(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def add_key(session: Session, project: str, name: str, role: Role) -> NewKey:
    key = f"d2po_{secrets.token_urlsafe(32)}"
    row = KeyRow(
        id=new_id("key"), project=get_project(session, project).name, name=name, role=role, digest=digest_of(key)
    )
    session.add(row)
    session.flush()
    return NewKey(**ApiKey.model_validate(row).model_dump(), key=key)
