"""Chat templates by name. One never changes, so that a resumed job renders its rows as it did before."""

from sqlalchemy.orm import Session

from d2po_core.data.templates import BUILT_IN_TEMPLATES
from d2po_core.errors import ConflictError, NotFoundError
from d2po_store.database import project_of, storable
from d2po_store.tables import ChatTemplateRow


def _find(session: Session, name: str) -> str | None:
    row = session.get(ChatTemplateRow, (project_of(session), storable(name)))
    return row.template if row else BUILT_IN_TEMPLATES.get(name)


def get_template(session: Session, name: str) -> str:
    if (template := _find(session, name)) is None:
        raise NotFoundError(
            f"There is no chat template {name!r:.80}. Register it with POST /chat-templates, "
            f"or use one of {', '.join(BUILT_IN_TEMPLATES)}."
        )
    return template


def add_template(session: Session, name: str, template: str) -> None:
    if (existing := _find(session, name)) is None:
        session.add(ChatTemplateRow(project=project_of(session), name=name, template=template))
    elif existing != template:
        raise ConflictError(
            "Another template has that name, and templates never change. Choose a new name.", field="name"
        )
