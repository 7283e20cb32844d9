"""Puts the routes and the dashboard's files together."""

from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from comitia.web.api import (
    approvals,
    catalog,
    chat,
    erasures,
    events,
    limits,
    memory,
    reports,
    runs,
    sending,
    sessions,
    starting,
    steering,
)
from comitia.web.guard import Guard
from comitia.web.problems import ErrorBody, handle_errors
from comitia.web.site import Site

STATIC = Path(__file__).parent / "static"


def create_app(site: Site) -> FastAPI:
    """Return the ASGI application: the API under `/api`, and the dashboard at `/`."""
    app = FastAPI(
        title="Comitia",
        summary="Start, follow and approve runs of Claude squads.",
        version=version("comitia"),
        # Both of FastAPI's documentation pages load from a CDN.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        responses={kind: {"model": ErrorBody, "description": "An error"} for kind in ("4XX", "5XX")},
    )
    app.state.site = site
    for module in (
        sessions,
        starting,
        runs,
        steering,
        chat,
        events,
        sending,
        approvals,
        catalog,
        memory,
        reports,
        erasures,
        limits,
    ):
        app.include_router(module.router, prefix="/api")

    @app.get("/", include_in_schema=False)
    async def dashboard() -> FileResponse:
        return FileResponse(STATIC / "index.html")

    app.mount("/static", StaticFiles(directory=STATIC))
    handle_errors(app)
    app.add_middleware(Guard, site=site)
    return app
