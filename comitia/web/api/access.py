"""What routes ask for: the site, a caller with a role, and a run that the caller may see."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Path, Query, Request
from fastapi.security import HTTPBearer
from sqlalchemy import Connection

from comitia.errors import InputError, NotFoundError
from comitia.protocol.failures import RefusedError
from comitia.starter import RunHandle
from comitia.store.access import api_starts
from comitia.store.access.tokens import Identity, Role
from comitia.store.records import runs
from comitia.store.records.runs import RunSummary
from comitia.web.site import Site

# It only puts the scheme into the API's description. The guard has checked the token already.
_BEARER = HTTPBearer(auto_error=False, description="A token from `comitia token issue`.")


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


def _at_least(role: Role) -> Callable[..., Awaitable[Identity]]:
    async def caller(request: Request, _: Annotated[object, Depends(_BEARER)]) -> Identity:
        identity: Identity = request.state.identity
        if not identity.acts_as(role):
            raise HTTPException(403, f"This needs the role {role}, and yours is {identity.role}.")
        return identity

    return caller


Here = Annotated[Site, Depends(_site)]
Viewer = Annotated[Identity, Depends(_at_least("viewer"))]
Approver = Annotated[Identity, Depends(_at_least("approver"))]
Operator = Annotated[Identity, Depends(_at_least("operator"))]
Limit = Annotated[int, Query(ge=1, le=200)]
Offset = Annotated[int, Query(ge=0, le=1_000_000)]


@dataclass(frozen=True)
class VisibleRun:
    """A run that the caller may see. It has no `row` until a worker has opened it."""

    handle: RunHandle[Any]
    squad: str
    row: RunSummary | None
    started_by: str | None

    def opened(self) -> RunSummary:
        """Return the run's row."""
        if self.row is None:
            raise RefusedError("No worker has opened this run. See its state, or start a worker.")
        return self.row


def _find(db: Connection, name: str) -> tuple[RunSummary | None, api_starts.Start | None]:
    row = None
    with suppress(InputError):
        row = runs.find(db, name)
    return row, api_starts.latest(db, row.run_id if row and row.workflow_id != name else name)


def _handle(site: Site, run: RunSummary | api_starts.Start) -> RunHandle[Any]:
    return RunHandle(site.store, site.client.connection, run.run_id, run.workflow_id)


async def _visible(
    site: Here,
    caller: Viewer,
    run: Annotated[str, Path(max_length=1000, description="A run id, a short id, or a workflow id.")],
) -> VisibleRun:
    row, start = await site.store.read(_find, run)
    if row and start and start.run_id != row.run_id:
        # A workflow id names its latest run, which may have yet to open.
        is_next = not row.is_open and start.created_at > row.created_at
        if is_next and (await _handle(site, start).recorded_state(reconcile=True)).is_open:
            row = None
        else:
            start = await site.store.read(api_starts.latest, row.run_id)
    found = row or start
    # One answer for both, so that a pinned token cannot learn which ids exist.
    if found is None or not caller.sees(found.context):
        raise NotFoundError(f"There is no run '{run}'. Check the address.")
    started_by = start.started_by if start else None
    return VisibleRun(_handle(site, found), found.squad, row, started_by or None)


Run = Annotated[VisibleRun, Depends(_visible)]


def with_pins(caller: Identity, context: dict[str, Any]) -> dict[str, Any]:
    """Add the caller's pinned values to a context, refusing one that contradicts them."""
    if not caller.sees({**caller.context, **context}):
        pinned = ", ".join(caller.context)
        raise HTTPException(403, f"Your token pins these values of the context: {pinned}. Leave them out.")
    return {**context, **caller.context}


async def _context_filter(
    caller: Viewer,
    context: Annotated[list[str] | None, Query(max_length=20, description="KEY=VALUE, repeatable.")] = None,
) -> dict[str, Any]:
    if any("=" not in pair for pair in context or ()):
        raise InputError("Write each 'context' as KEY=VALUE, such as context=tenant=acme.")
    return with_pins(caller, dict(pair.split("=", 1) for pair in context or ()))


ContextFilter = Annotated[dict[str, Any], Depends(_context_filter)]
