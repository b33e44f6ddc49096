"""Assembles the application."""

import warnings
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CollectorRegistry
from pydantic.json_schema import models_json_schema
from pydantic.warnings import UnsupportedFieldAttributeWarning

from api import problems
from api.access.routes import router as access
from api.benchmarks.routes import router as benchmarks
from api.callers import Callers
from api.dashboard import routes as dashboard
from api.datasets.routes import router as datasets
from api.etags import ETags
from api.guard import Guard
from api.health.prometheus import router as prometheus
from api.health.routes import router as health
from api.jobs.files import router as job_files
from api.jobs.outputs import router as job_outputs
from api.jobs.previews import router as previews
from api.jobs.routes import router as jobs
from api.leaderboards.routes import router as leaderboards
from api.models.downloads import router as downloads
from api.models.routes import router as models
from api.observing import Observer
from api.reviews.routes import router as reviews
from api.templates.routes import router as templates
from api.webhooks.routes import router as webhooks
from api.workers.routes import router as workers
from d2po_core.specs import DatasetSource
from d2po_store.store import Store
from d2po_store.views.base import Problem

_JOB_ROUTERS = (jobs, previews, job_outputs, job_files, reviews)
_ROUTERS = (
    datasets,
    templates,
    *_JOB_ROUTERS,
    models,
    downloads,
    benchmarks,
    leaderboards,
    workers,
    access,
    webhooks,
    prometheus,
)


# FastAPI silences this while it adapts a body's model, but ours are built later, on first use.
warnings.filterwarnings("ignore", "The 'alias' attribute", UnsupportedFieldAttributeWarning)


def create_app(store: Store, operators_key: str) -> FastAPI:
    app = FastAPIOffline(
        title="d2po",
        version=version("d2po"),
        summary="Preference-tunes language models.",
        redoc_url=None,
        static_url="/docs/static",
        redirect_slashes=False,
    )
    app.state.store, app.state.callers, app.state.registry = store, Callers(store, operators_key), CollectorRegistry()
    app.add_middleware(ETags)
    app.add_middleware(Guard, callers=app.state.callers, max_upload_bytes=store.settings.max_upload_bytes)
    app.add_middleware(Observer, registry=app.state.registry)
    problems.install(app)
    dashboard.install(app)
    app.include_router(health)
    described_key = Depends(HTTPBearer(auto_error=False))  # for the OpenAPI document; the guard does the checking
    for router in _ROUTERS:
        app.include_router(router, dependencies=[described_key], responses=problems.RESPONSES)
    app.openapi = partial(_describe, app.openapi)  # type: ignore[method-assign]
    return app


def _describe(generate: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """With the schemas that routes refer to by name."""
    document = generate()
    _, named = models_json_schema(
        [(DatasetSource, "validation"), (Problem, "serialization")], ref_template="#/components/schemas/{model}"
    )
    document["components"]["schemas"] |= named["$defs"]
    return document
