"""What routes ask for: the caller, and the store as the caller's project sees it."""

from typing import Annotated

from fastapi import Depends, Header, Request

from api.callers import Caller
from d2po_core.errors import ForbiddenError
from d2po_store.store import Store
from d2po_store.views.access import OPERATORS_PROJECT, Role


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


async def _admin(caller: Annotated[Caller, Depends(_caller)]) -> Caller:
    if caller.role != Role.ADMIN:
        raise ForbiddenError("That needs an admin's key.")
    return caller


async def _operator(caller: Annotated[Caller, Depends(_caller)]) -> Caller:
    if not caller.is_operator:
        raise ForbiddenError(f"That needs the operator: an admin's key of the project '{OPERATORS_PROJECT}'.")
    return caller


async def _whole_store(request: Request) -> Store:
    store: Store = request.app.state.store
    return store


async def _store(request: Request) -> Store:
    return (await _whole_store(request)).within(request.state.caller.project)


CallerParameter = Annotated[Caller, Depends(_caller)]
Admin = Annotated[Caller, Depends(_admin)]
Operator = Annotated[Caller, Depends(_operator)]
StoreParameter = Annotated[Store, Depends(_store)]
WholeStore = Annotated[Store, Depends(_whole_store)]
"""It sees every project."""
IdempotencyKey = Annotated[
    str | None, Header(pattern=r"^[ -~]{1,255}$", description="The same key and body give the same resource again.")
]
