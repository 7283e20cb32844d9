"""The squads on offer, and starting or resuming their runs."""

import asyncio
import json
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, HTTPException, Response
from pydantic import BaseModel, Field

from comitia.errors import InputError
from comitia.formats.inputs import parse_input
from comitia.protocol import keys
from comitia.protocol.failures import RefusedError
from comitia.protocol.payload import digest, to_json
from comitia.protocol.public import MAX_CONTEXT_BYTES, MAX_FILES, USUAL_PRIORITY
from comitia.squad.budget import Budget, Priority
from comitia.squad.context_values import ContextName
from comitia.squad.declared import schema_of
from comitia.squad.draw import draw_text
from comitia.squad.estimate import call_range
from comitia.starter import RunHandle
from comitia.starter.handle import until_opened
from comitia.starter.uploads import require_readable
from comitia.store.access import api_starts
from comitia.store.access.api_starts import Start
from comitia.web.api.access import Here, Operator, Run, Viewer, with_pins
from comitia.web.api.bodies import Body, Upload
from comitia.web.site import Site

router = APIRouter(tags=["Runs"])

OPENING_SECONDS = 3.0
_MAX_CONTEXT_VALUES = 200
_PREVIEWED_ITEMS = 20


class SquadInfo(BaseModel):
    """A squad. `most_calls` is null when the input decides."""

    name: str
    description: str | None
    budget: Budget
    agents: list[str]
    tree: str
    least_calls: int
    most_calls: int | None
    input: dict[str, Any] | None = Field(None, description="The JSON schema that it declares for its input.")
    context: dict[str, Any] | None = Field(None, description="The same, for its context.")


class Squads(BaseModel):
    """What can be started. With `rehearsals_only`, the server has no key for the model."""

    items: list[SquadInfo]
    rehearsals_only: bool


class Given(Body):
    """A run's input and context. `input_file` is a CSV, TSV, JSON or JSON Lines file in place of `input`."""

    input: Any = None
    input_file: Upload | None = None
    context: dict[Annotated[str, Field(max_length=200)], Any] = Field({}, max_length=_MAX_CONTEXT_VALUES)

    def read_input(self) -> Any:
        """Return the input, from its file if it came as one."""
        if self.input_file and self.input is not None:
            raise InputError("'input' and 'input_file' are two ways to give one input. Keep one.")
        return parse_input(self.input_file.name, self.input_file.content()) if self.input_file else self.input


class Checked(BaseModel):
    """An input and a context as a run would get them. Of a list, `input` has the first of its `items`."""

    input: Any
    items: int | None
    context: dict[str, Any]


class NewRun(Given):
    """A run of a squad that the server serves. `budget` overrides the squad's, cap by cap."""

    squad: str = Field(max_length=200)
    task: str = Field(pattern=r"\S")
    files: list[Upload] = Field([], max_length=MAX_FILES)
    budget: Budget | None = None
    rehearse: bool = False
    priority: Priority | None = Field(
        None, description="1 goes first. A pinned token may only lower the squad's."
    )
    fair_by: ContextName | None = Field(
        None, description="The fairness key. A pinned token may not choose it."
    )
    message_id: str | None = Field(
        None, min_length=1, max_length=200, description="In a conversation, the id of the task as a message."
    )


class Resume(Body):
    """New caps for the earlier runs and this one together, a step to do afresh, and a what-if."""

    budget: Budget | None = None
    from_step: str | None = Field(None, max_length=2000)
    outputs: dict[str, Any] = Field({}, description="By step, the output to take in place of its own.")
    dry: bool = Field(False, description="Let no tool act, and leave the real run as it is.")


class Started(BaseModel):
    """A run's names."""

    run_id: str
    workflow_id: str


@router.get("/squads")
async def list_squads(site: Here, _: Viewer) -> Squads:
    """List the squads that this server can start."""
    items = [
        SquadInfo(
            name=squad.name,
            description=squad.description,
            budget=squad.budget,
            agents=list(squad.agents),
            tree=draw_text(squad),
            least_calls=call_range(squad)[0],
            most_calls=call_range(squad)[1],
            input=schema_of(squad.input, squad.code.models),
            context=schema_of(squad.context, squad.code.models),
        )
        for _, squad in sorted(site.squads.items())
    ]
    return Squads(items=items, rehearsals_only=site.rehearsals_only)


@router.post("/squads/{squad}/check")
async def check_start(
    site: Here, caller: Operator, squad: str, body: Given, only: Literal["input"] | None = None
) -> Checked:
    """Read an input and a context as a run of this squad would, and start nothing.

    With `only=input`, the context that the squad declares is not asked for.
    """
    declaring = site.squad(squad).model_copy(update={"context": None} if only else {})
    given = await asyncio.to_thread(body.read_input), with_pins(caller, body.context)
    data, context = await asyncio.to_thread(declaring.admit, *given)
    if isinstance(data, list):
        return Checked(input=data[:_PREVIEWED_ITEMS], items=len(data), context=context)
    return Checked(input=data, items=None, context=context)


@router.post("/runs", status_code=201, responses={200: {"model": Started, "description": "Started before"}})
async def start_run(
    site: Here,
    caller: Operator,
    body: NewRun,
    response: Response,
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=200)] = None,
) -> Started:
    """Start a run. The same request with the same `Idempotency-Key` gives the same run, for ever."""
    squad, context = site.squad(body.squad), with_pins(caller, body.context)
    if len(to_json(context).encode()) > MAX_CONTEXT_BYTES:
        raise InputError(f"The context is over {MAX_CONTEXT_BYTES:,} bytes. Pass bulky data as the input.")
    usual = squad.priority or USUAL_PRIORITY
    if caller.context and (body.fair_by or (body.priority or usual) < usual):
        raise HTTPException(
            403,
            f"A pinned token cannot go first. Give no 'fair_by', and no priority under {usual}.",
        )
    if site.rehearsals_only and not body.rehearse:
        raise InputError(
            "This server has no ANTHROPIC_API_KEY, so it can only rehearse. Restart it with one."
        )
    # One tenant's key must never find, or block, another's run.
    workflow_id = idempotency_key and keys.api_start_id(caller.context, idempotency_key)
    # Keys that were used before a field existed must still find their runs.
    later = {
        name for name in ("input_file", "priority", "fair_by", "message_id") if getattr(body, name) is None
    }
    asked = body.model_dump(mode="json", exclude=later)
    fingerprint = digest(json.loads(json.dumps(asked, sort_keys=True)))
    start = await site.store.read(api_starts.find, workflow_id) if workflow_id else None
    response.status_code = 200
    if start is None:
        data = await asyncio.to_thread(body.read_input)
        await asyncio.to_thread(squad.admit, data, context)
        files = [(file.name, file.content()) for file in body.files]
        for file in files:
            await asyncio.to_thread(require_readable, squad, *file)
        run = await site.client.start(
            squad.name,
            body.task,
            input=data,
            files=files,
            context=context,
            budget=body.budget,
            rehearse=body.rehearse,
            priority=body.priority or squad.priority,
            fair_by=body.fair_by or squad.fair_by,
            message_id=body.message_id,
            id=workflow_id,
            only_once=workflow_id is not None,
            # Two requests with one key may race, and the first to be noted need not be the one that started.
            strict=True,
        )
        start = await _noted(site, run, squad.name, context, caller.name, fingerprint)
        response.status_code = 201 if run.is_new else 200
    if start.fingerprint != fingerprint:
        raise RefusedError("This Idempotency-Key started a different request. Use a new key for a new run.")
    await _until_opened(site, start)
    return Started(run_id=start.run_id, workflow_id=start.workflow_id)


@router.post("/runs/{run}/resume", status_code=201)
async def resume_run(site: Here, caller: Operator, run: Run, body: Resume | None = None) -> Started:
    """Continue a run that has ended, as a new run that reuses all that it finished."""
    parent, body = run.opened(), body or Resume()
    async with site.workers.serving(parent, "models", must_answer=False) as served:
        resumed = await site.client.resume(
            parent.run_id, budget=body.budget, from_step=body.from_step, outputs=body.outputs, dry=body.dry
        )
        served.add(resumed.run_id)
        start = await _noted(site, resumed, parent.squad, parent.context, caller.name)
        await _until_opened(site, start)
    return Started(run_id=start.run_id, workflow_id=start.workflow_id)


async def _noted(
    site: Site, run: RunHandle[Any], squad: str, context: dict[str, Any], by: str, fingerprint: str = ""
) -> Start:
    names = {"run_id": run.run_id, "workflow_id": run.workflow_id, "squad": squad, "started_by": by}
    start = Start(**names, context=context, fingerprint=fingerprint, created_at=datetime.now(UTC))
    return await site.store.write(api_starts.note, start)


async def _until_opened(site: Site, start: Start) -> None:
    """Give a worker a moment to open the run, so that its refusal is the answer to this request."""
    run = RunHandle[Any](site.store, site.client.connection, start.run_id, start.workflow_id)
    state = await until_opened(run, OPENING_SECONDS)
    if state.error and not state.squad:
        raise InputError(state.error.message)
