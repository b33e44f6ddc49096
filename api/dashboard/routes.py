"""Serves the dashboard's files. They hold no data: the page calls the API with the user's key."""

from pathlib import Path
from typing import Any

from fastapi import FastAPI, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

_FILES = Path(__file__).with_name("static")
# Nothing from another host, no inline script, and no string ever parsed as markup.
_POLICY = (
    "default-src 'self'; img-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)


class _Revalidated(StaticFiles):
    """After an upgrade, a browser must not mix old modules with new."""

    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers["Cache-Control"] = "no-cache"
        return response


def install(app: FastAPI) -> None:
    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(_FILES.with_name("index.html"), headers={"Content-Security-Policy": _POLICY})

    app.mount("/dashboard", _Revalidated(directory=_FILES))
