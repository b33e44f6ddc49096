"""Liveness and readiness."""

import logging
from collections.abc import Callable

from fastapi import APIRouter, Response

from api.parameters import WholeStore
from d2po_store.schema import is_current

router = APIRouter(tags=["health"])
logger = logging.getLogger(__name__)


@router.get("/healthz")
async def alive() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/readyz", responses={503: {"model": dict[str, bool]}})
def ready(store: WholeStore, response: Response) -> dict[str, bool]:
    """503 unless the database, at the current schema, and the object store answer. Jobs run without the broker."""
    checks = {
        "database": _answers(lambda: is_current(store.engine)),
        "storage": _answers(store.objects.ping),
        "broker": _answers(store.wakeups.ping),
    }
    response.status_code = 200 if checks["database"] and checks["storage"] else 503
    return checks


def _answers(check: Callable[[], bool | None]) -> bool:
    try:
        return check() is not False
    except Exception as error:
        logger.warning("A readiness check failed: %s", error)
        return False
