"""Listing, reading and steering runs."""

import asyncio
from collections.abc import Iterator
from contextlib import AsyncExitStack, suppress
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel
from sqlalchemy import Connection

from comitia.errors import NotFoundError, UnavailableError
from comitia.formats import render_file
from comitia.protocol.failures import RefusedError
from comitia.protocol.public import Purpose, Result, RunState, Status, StepState, StopReason, StoredFile
from comitia.squad.loading.files import read_squad
from comitia.squad.node import Node, labels
from comitia.squad.squad import Squad
from comitia.store import content
from comitia.store.calls import ledger
from comitia.store.calls.ledger import LedgerEntry
from comitia.store.records import definitions, inbox, listed_items, reading, runs
from comitia.store.records.definitions import DefinitionSummary
from comitia.store.records.inbox import InboxItem
from comitia.store.records.listed_items import ItemPage
from comitia.store.records.reading import RunReport, StatusChange, StepReport, ToolReport
from comitia.store.records.runs import RunFilters, RunSummary
from comitia.web.api.access import ContextFilter, Here, Limit, Offset, Operator, Run
from comitia.web.api.periods import During

router = APIRouter(tags=["Runs"])

StepPath = Annotated[str, Query(max_length=4000)]


class RunPage(BaseModel):
    """Runs, newest first. `next_offset` is null on the last page."""

    items: list[RunSummary]
    next_offset: int | None


class Upcoming(BaseModel):
    """A pipeline's stage that has not begun."""

    path: str
    parent: str
    kind: str
    name: str


class RunView(BaseModel):
    """A run at a glance. Until a worker has opened it, `run` is null.

    `resumes` has the ids of the runs that went on from it, oldest first. `outline` has the steps that are
    in no list, since a long list crowds them out of the state. `estimated_usd` is the part of the state's
    spending that stands for attempts that never reported.
    """

    state: RunState
    run: RunSummary | None = None
    started_by: str | None = None
    temporal_url: str | None = None
    task: str = ""
    input: Any = None
    attachments: list[StoredFile] = []
    upcoming: list[Upcoming] = []
    status_changes: list[StatusChange] = []
    approvals: list[InboxItem] = []
    files: list[StoredFile] = []
    result: Result[Any] | None = None
    resumes: list[str] = []
    outline: list[StepState] = []
    estimated_usd: float = 0


class StepView(BaseModel):
    """One step, with its model attempts, tool calls, conversations and first children."""

    step: StepReport
    calls: list[LedgerEntry]
    tool_calls: list[ToolReport]
    conversations: list[list[dict[str, Any]]]
    children: list[StepState] = []


@router.get("/runs")
async def list_runs(
    site: Here,
    context: ContextFilter,
    period: During,
    status: Annotated[list[Status] | None, Query(max_length=10)] = None,
    purpose: Annotated[list[Purpose] | None, Query(max_length=10)] = None,
    squad: Annotated[str | None, Query(max_length=200)] = None,
    q: Annotated[str | None, Query(max_length=1000, description="Words that must all occur.")] = None,
    ok: Annotated[bool | None, Query(description="With false, runs that ended in any way but well.")] = None,
    stop_reason: Annotated[list[StopReason] | None, Query(max_length=20)] = None,
    lineage: Annotated[
        str | None, Query(max_length=200, description="A first run, with its resumes.")
    ] = None,
    definition: Annotated[str | None, Query(max_length=64)] = None,
    limit: Limit = 50,
    offset: Offset = 0,
) -> RunPage:
    """List runs as recorded. Reading one run also corrects it against Temporal."""
    found = await site.store.read(
        runs.search,
        status=status or (),
        purpose=purpose or (),
        squad=squad,
        context=context,
        words=q,
        period=period,
        ok=ok,
        stop_reason=stop_reason or (),
        lineage=lineage,
        definition=definition,
        limit=limit + 1,
        offset=offset,
    )
    return RunPage(items=found[:limit], next_offset=offset + limit if len(found) > limit else None)


@router.get("/definitions")
async def list_definitions(
    site: Here,
    context: ContextFilter,
    period: During,
    squad: Annotated[str | None, Query(max_length=200)] = None,
    limit: Limit = 50,
) -> list[DefinitionSummary]:
    """Count the runs of each definition, the latest in use first."""
    return await site.store.read(
        definitions.summaries, context=context, period=period, squad=squad, limit=limit
    )


@router.get("/run-filters")
async def get_run_filters(site: Here, context: ContextFilter) -> RunFilters:
    """List the squads and the context values of the latest 2,000 runs."""
    return await site.store.read(runs.filters, context)


@router.get("/runs/{run}")
async def get_run(site: Here, run: Run) -> RunView:
    """Return a run's state, task, approvals and result."""
    view = await site.store.read(_view, await get_state(run))
    view.started_by = run.started_by
    view.temporal_url = await site.temporal_url(run.handle.workflow_id, run.handle.run_id)
    return view


@router.get("/runs/{run}/state")
async def get_state(run: Run) -> RunState:
    """Return the state alone, as `comitia status --json` prints it."""
    state = await run.handle.recorded_state(reconcile=True)
    state.squad = run.squad
    return state


def _view(db: Connection, state: RunState) -> RunView:
    run, manifest = runs.get(db, state.run_id), runs.manifest(db, state.run_id)
    if run is None or manifest is None:
        return RunView(state=state)
    # Read again, so that the state and the rest are of one moment.
    state, trouble = reading.state(db, run), state.error
    if state.is_open:
        state.error = trouble
    upcoming = []
    if run.is_open and state.steps and state.steps[0].parent is None:
        squad = read_squad(manifest.squad)
        upcoming = list(
            _upcoming(squad, squad.flow, state.steps[0].path, set(reading.step_paths(db, run.run_id)))
        )
    return RunView(
        state=state,
        run=run.model_copy(
            update={"usage": ledger.usage_by_run(db, [run.run_id]).get(run.run_id, run.usage)}
        ),
        task=content.unpack(db, run.lineage, manifest.task),
        input=manifest.input.inline(),
        attachments=reading.files(db, run.run_id, "input"),
        upcoming=upcoming,
        status_changes=reading.status_changes(db, run.run_id),
        approvals=inbox.of_run(db, run.run_id),
        files=reading.files(db, run.run_id),
        result=reading.result(db, run),
        resumes=runs.later_in_lineage(db, run),
        estimated_usd=ledger.estimated_usd(db, run.lineage, run.created_at),
        outline=listed_items.steps_outside(db, run, state.steps),
    )


def _upcoming(squad: Squad, node: Node, path: str, begun: set[str]) -> Iterator[Upcoming]:
    stages = node.children_where(lambda role: role.in_sequence)
    for stage, label in zip(stages, labels(stages), strict=True):
        if (below := f"{path}/{label}") not in begun:
            yield Upcoming(path=below, parent=path, kind=squad.kind_of(stage), name=stage.label)


@router.get("/runs/{run}/step")
async def get_step(site: Here, run: Run, path: StepPath) -> StepView:
    """Return one step in full."""
    return await site.store.read(_step_view, run.opened(), path)


def _step_view(db: Connection, run: RunSummary, path: str) -> StepView:
    if not (found := reading.step_reports(db, run, path=path)):
        raise NotFoundError(f"The run has no step '{path}'. Its state lists the paths.")
    return StepView(
        step=found[0],
        calls=ledger.entries(db, run.run_id, path),
        tool_calls=reading.tool_reports(db, run, path),
        conversations=[reading.transcript(db, run, head) for head in found[0].heads],
        children=reading.children(db, run.run_id, path),
    )


@router.get("/runs/{run}/items")
async def list_items(
    site: Here, run: Run, path: StepPath, ok: bool | None = None, limit: Limit = 50, offset: Offset = 0
) -> ItemPage:
    """List the items of an `each`, in order, however the run ended. `ok=false` gives those that failed."""
    return await site.store.read(listed_items.page, run.opened(), path, ok=ok, limit=limit, offset=offset)


@router.get("/runs/{run}/transcript")
async def get_transcript(site: Here, run: Run) -> RunReport:
    """Return all that is recorded, as `comitia show --json` prints it."""
    return await site.store.read(reading.report, run.opened())


@router.get("/runs/{run}/result")
async def get_result(site: Here, run: Run) -> Result[Any]:
    """Return a completed run's output, and the names of its files."""
    result = await site.store.read(reading.result, run.opened())
    if result is None:
        raise RefusedError(f"The run has no result, because it is {run.opened().status}. See its state.")
    return result


class Download(Response):
    """A file that a browser saves and never shows, whatever it holds."""

    media_type = "application/octet-stream"


def _download(name: str, data: bytes) -> Download:
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name.rpartition('/')[2], safe='')}",
        "Content-Security-Policy": "default-src 'none'; sandbox",
    }
    return Download(data, headers=headers)


@router.get("/runs/{run}/output", response_class=Download)
async def download_output(site: Here, run: Run) -> Download:
    """Download a completed run's output: text as Markdown, and anything else as JSON."""
    result = await get_result(site, run)
    label = "-rehearsal" * result.rehearsal + "-dry-run" * result.dry
    name = f"{run.squad}{label}.{'md' if isinstance(result.output, str) else 'json'}"
    return _download(name, render_file(name, result.output))


@router.get("/runs/{run}/items.csv", response_class=Download)
async def download_items(site: Here, run: Run, path: StepPath, ok: bool | None = None) -> Download:
    """Download the items of an `each` as a table, however the run ended."""
    found = await site.store.read(listed_items.page, run.opened(), path, ok=ok)
    rows = [item.model_dump(include={"item", "output", "status", "reason"}) for item in found.items]
    name = f"{run.squad}{'-rehearsal' * run.opened().rehearsal}{'-dry-run' * run.opened().dry}-items.csv"
    return _download(name, await asyncio.to_thread(render_file, name, rows))


@router.get("/runs/{run}/export", response_class=Download)
async def export_run(_: Operator, run: Run) -> Download:
    """Download an ended run as one file, which `comitia.testing` replays as a test."""
    return _download(f"{run.squad}-{run.opened().short_id}.json", await run.handle.export())


@router.get("/runs/{run}/files/{name:path}", response_class=Download)
async def download_file(run: Run, name: str) -> Download:
    """Download a file that the run saved."""
    return _download(name, await run.handle.read_file(name))


@router.post("/runs/{run}/cancel", status_code=202, response_class=Response)
async def cancel_run(
    site: Here,
    _: Operator,
    run: Run,
    force: Annotated[bool, Query(description="Close it at once, without a worker.")] = False,
) -> None:
    """Stop a run. It ends `cancelled` once a worker has settled the calls in flight.

    If none takes it up within ten seconds, or its workflow is stuck or lost, it is closed without one.
    """
    async with AsyncExitStack() as held:
        if run.row and run.row.is_open and not force:
            with suppress(UnavailableError):
                await held.enter_async_context(site.workers.serving(run.row, "nothing", must_answer=False))
        await run.handle.cancel(force=force)
