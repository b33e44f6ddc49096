"""Registering and reading chat templates."""

import re

from fastapi import APIRouter
from jinja2 import Environment, TemplateSyntaxError
from sqlalchemy import select

from api.paging import PagingParameter
from api.parameters import StoreParameter
from d2po_core.errors import InvalidSpecError
from d2po_store import templates
from d2po_store.tables import ChatTemplateRow
from d2po_store.views.base import Page
from d2po_store.views.datasets import ChatTemplate

router = APIRouter(prefix="/chat-templates", tags=["chat templates"])
_TRANSFORMERS_TAG = re.compile(r"\{%-?\s*(end)?generation\s*-?%\}")


@router.post("", status_code=201)
def register_template(body: ChatTemplate, store: StoreParameter) -> ChatTemplate:
    """A Jinja template as transformers takes it, for a spec's `chat_template`. It is parsed here, and not run."""
    try:
        Environment(extensions=["jinja2.ext.loopcontrols"]).parse(_TRANSFORMERS_TAG.sub("", body.template))
    except TemplateSyntaxError as error:
        raise InvalidSpecError(f"Line {error.lineno} is not valid Jinja: {error.message}", field="template") from None
    except RecursionError:
        raise InvalidSpecError("The template nests too deeply.", field="template") from None
    with store.transition() as session:
        templates.add_template(session, body.name, body.template)
    return body


@router.get("")
def list_templates(store: StoreParameter, paging: PagingParameter) -> Page[ChatTemplate]:
    """Without the built-in `plain` and `chatml`."""
    with store.read() as session:
        return paging.rows(session, select(ChatTemplateRow), ChatTemplateRow.name, ChatTemplate.model_validate)


@router.get("/{name}")
def get_template(name: str, store: StoreParameter) -> ChatTemplate:
    with store.read() as session:
        return ChatTemplate(name=name, template=templates.get_template(session, name))
