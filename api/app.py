"""Assembles the application."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer

from api import problems
from api.benchmarks.routes import router as benchmarks
from api.datasets.routes import router as datasets
from api.guard import Guard
from api.health.routes import router as health
from api.jobs.files import router as job_files
from api.jobs.outputs import router as job_outputs
from api.jobs.previews import router as previews
from api.jobs.routes import router as jobs
from api.templates.routes import router as templates
from api.workers.routes import router as workers
from d2po_core.specs import DatasetSource
from d2po_store.store import Store


def create_app(store: Store, api_key: str) -> FastAPI:
    app = FastAPI(title="d2po", version=version("d2po"), summary="Preference-tunes language models.", redoc_url=None)
    app.state.store = store
    app.add_middleware(Guard, api_key=api_key, max_upload_bytes=store.settings.max_upload_bytes)
    problems.install(app)
    app.include_router(health)
    described_key = Depends(HTTPBearer(auto_error=False))  # for the OpenAPI document; the guard does the checking
    for router in (datasets, templates, jobs, previews, job_outputs, job_files, benchmarks, workers):
        app.include_router(router, dependencies=[described_key], responses=problems.RESPONSES)
    app.openapi = partial(_describe, app.openapi)  # type: ignore[method-assign]
    return app


def _describe(generate: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    document, source = generate(), DatasetSource.model_json_schema(ref_template="#/components/schemas/{model}")
    document["components"]["schemas"] |= source.pop("$defs") | {"DatasetSource": source}
    return document
