"""Starts, resumes and lists runs."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack, overload

from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python
from sqlalchemy.exc import InterfaceError, OperationalError

from comitia.errors import InputError, NotFoundError, UnavailableError
from comitia.protocol.erasure import Erased
from comitia.protocol.failures import RefusedError
from comitia.protocol.payload import repaired, to_json
from comitia.protocol.periods import When, period_of
from comitia.protocol.priority import temporal_priority
from comitia.protocol.public import DEFAULT_TASK_QUEUE, WORKFLOW_TYPES, Purpose, Result, RunInput, StoredFile
from comitia.protocol.summary import plain_summary
from comitia.protocol.values import SHOWN_BYTES
from comitia.protocol.wire import encode
from comitia.settings import Settings
from comitia.squad.base import problems_of
from comitia.squad.budget import PRIORITIES, Budget
from comitia.squad.squad import Squad
from comitia.starter.connection import Connection, explained
from comitia.starter.first_request import first_request
from comitia.starter.guarding import Given, guarded_outputs, guarded_start
from comitia.starter.handle import RunHandle
from comitia.starter.limits import Limits
from comitia.starter.repeats import differences
from comitia.starter.uploads import Upload, uploaded
from comitia.store import ownership, seals
from comitia.store.access import api_starts
from comitia.store.database import Store
from comitia.store.records import chat, definitions, runs
from comitia.store.records.customers import Customer
from comitia.store.records.definitions import DefinitionSummary
from comitia.store.records.runs import RunSummary

if TYPE_CHECKING:
    from temporalio.client import Client as TemporalClient
    from temporalio.common import Priority

T = TypeVar("T")

MAX_TASK_BYTES = 1_000_000


class StartOptions(TypedDict, total=False):
    """What a run may be given besides its squad and task.

    Attributes:
        input: The root's input: JSON, or a pydantic model.
        files: Paths, or pairs of a name and bytes. They are uploaded into the store.
        context: Trusted values for tools and gates, which no model sees.
        budget: Overrides the squad's, cap by cap.
        id: The workflow id. While a run with it is open, starting again returns that run.
        only_once: Return the run with this id even if it has ended, which makes `id` an idempotency key.
        strict: Refuse if the run with this id was asked something else, where it would be returned.
        message_id: In a conversation, the id of the task. To `say` it again with that id adds nothing.
        model: One model for every agent.
        rehearse: Use placeholder replies and run no tool.
        priority: From 1, which goes first when workers are busy, to 5. It overrides the squad's.
        fair_by: The value of the context, such as `context.tenant`, that is the run's fairness key.
    """

    input: Any
    files: Iterable[Upload]
    context: Mapping[str, Any]
    budget: Budget | None
    id: str | None
    only_once: bool
    model: str | None
    rehearse: bool
    purpose: Purpose
    task_queue: str | None
    strict: bool
    message_id: str | None
    priority: int | None
    fair_by: str | None


class Client:
    """The way in from Python. Get one from `connect`, or with a worker from `serve`."""

    def __init__(self, store: Store, connection: Connection, task_queue: str = DEFAULT_TASK_QUEUE) -> None:
        self.store = store
        self.connection = connection
        self.task_queue = task_queue
        self.limits = Limits(store)

    @overload
    async def start(
        self, squad: Squad | str, task: str, *, output: type[T], **options: Unpack[StartOptions]
    ) -> RunHandle[T]: ...
    @overload
    async def start(
        self, squad: Squad | str, task: str, **options: Unpack[StartOptions]
    ) -> RunHandle[Any]: ...
    async def start(
        self, squad: Squad | str, task: str, *, output: Any = None, **options: Unpack[StartOptions]
    ) -> RunHandle[Any]:
        """Start a run of a squad, or of one that the worker serves under a name.

        Args:
            output: The type of the result's output; by default the squad's own pydantic model, if it has one.
        """
        if unknown := options.keys() - StartOptions.__annotations__.keys():
            raise TypeError(f"start() got an unexpected keyword argument '{min(unknown)}'")
        request = await self.request_for(squad, task, **options)
        if output is None and isinstance(squad, Squad) and isinstance(squad.output, str):
            output = squad.code.models.get(squad.output)
        name = squad.name if isinstance(squad, Squad) else squad
        handle = await self._chat_that_answered(options.get("id"), request, output) or await self._launch(
            request,
            WORKFLOW_TYPES.get(squad.kind_of(squad.flow), "Squad") if isinstance(squad, Squad) else "Squad",
            options.get("id") or f"{name}-{secrets.token_hex(4)}",
            options.get("task_queue") or self.task_queue,
            summary=f"{'Rehearsal of ' if request.rehearse else ''}{name}: {request.task}",
            only_once=options.get("only_once", False),
            output=output,
        )
        if handle.is_new and request.message_id:
            handle.first_message = request.message_id, repaired(task)
        if not handle.is_new:
            handle.differs = await differences(self.store, self.connection, handle, request)
        if handle.differs and options.get("strict"):
            raise RefusedError(
                f"The id '{handle.workflow_id}' belongs to a run that differs in its "
                f"{' and '.join(handle.differs)}, so nothing was started. Choose another id."
            )
        return handle

    async def _chat_that_answered(
        self, workflow_id: str | None, request: RunInput, output: Any
    ) -> RunHandle[Any] | None:
        """A repeat of the message that ended a chat must not begin another, and have it all done again."""
        if not (workflow_id and request.message_id and request.task):
            return None
        run_id = await self.store.read(chat.ended_after, workflow_id, request.message_id, request.task)
        return RunHandle(self.store, self.connection, run_id, workflow_id, output) if run_id else None

    @overload
    async def run(
        self, squad: Squad | str, task: str, *, output: type[T], **options: Unpack[StartOptions]
    ) -> Result[T]: ...
    @overload
    async def run(self, squad: Squad | str, task: str, **options: Unpack[StartOptions]) -> Result[Any]: ...
    async def run(
        self, squad: Squad | str, task: str, *, output: Any = None, **options: Unpack[StartOptions]
    ) -> Result[Any]:
        """Start a run and wait for its result."""
        return await (await self.start(squad, task, output=output, **options)).result()

    async def request_for(self, squad: Squad | str, task: str, **options: Unpack[StartOptions]) -> RunInput:
        """Upload what is bulky, and return the workflow's input."""
        task = repaired(task)
        if len(task.encode()) > MAX_TASK_BYTES:
            raise InputError(
                f"The task is over {MAX_TASK_BYTES:,} bytes. Pass long text as the input or a file."
            )
        data = _as_json(options.get("input"), "input")
        context = _as_json(dict(options.get("context") or {}), "context")
        if isinstance(squad, Squad) and (squad.input is not None or squad.context is not None):
            await asyncio.to_thread(squad.admit, data, context)
        given = await guarded_start(
            self.connection, squad, Given(task, data, options.get("files", ())), context
        )
        data, input_file = await self._carried(given.input, "input.json")
        try:
            request = RunInput(
                squad=repaired(squad.to_data()) if isinstance(squad, Squad) else squad,
                task=given.task,
                input=data,
                input_file=input_file,
                files=await asyncio.to_thread(uploaded, self.store.artifacts, squad, given.files),
                context=context,
                budget=options.get("budget"),
                model=options.get("model"),
                rehearse=options.get("rehearse", False),
                purpose=options.get("purpose", "work"),
                message_id=repaired(options.get("message_id")),
                store=self.store.id,
                priority=options.get("priority"),
                fair_by=options.get("fair_by"),
            )
        except ValidationError as error:
            raise InputError("\n".join(map(str, problems_of(error)))) from None
        request.guarded = given.verdict and await seals.sealed(
            self.store, given.verdict, seals.subject_of(request)
        )
        return request

    async def _carried(self, data: Any, name: str) -> tuple[Any, StoredFile | None]:
        """Return JSON to send through Temporal, or if it is too large for that, the file that holds it."""
        if len(text := to_json(data).encode()) <= SHOWN_BYTES:
            return data, None
        return None, await asyncio.to_thread(self.store.artifacts.put, name, text)

    async def priority_of(self, request: RunInput) -> "Priority":
        """Return the priority of a run's workflow, as far as it is known before the run opens."""
        earlier = await self.store.read(runs.manifest, request.resume) if request.resume else None
        known = earlier.model_dump(include={"priority", "fair_by"}) if earlier else request.squad
        known = known if isinstance(known, dict) else {}
        fair_by = request.fair_by or known.get("fair_by") or self.connection.settings.fair_by
        context = earlier.context if earlier else request.context
        return temporal_priority(request.priority or known.get("priority"), fair_by, context)

    async def resume(
        self,
        run: str,
        *,
        budget: Budget | None = None,
        squad: Squad | str | None = None,
        from_step: str | None = None,
        model: str | None = None,
        task_queue: str | None = None,
        outputs: Mapping[str, Any] | None = None,
        dry: bool = False,
        priority: int | None = None,
    ) -> RunHandle[Any]:
        """Continue a run that has ended, as a new run that reuses all it finished and counts its spending.

        Args:
            budget: New caps for the earlier runs and this one together.
            squad: An edited squad. Only what changed is paid for.
            from_step: A step's path, or the end of one, to do afresh.
            outputs: By a step's path or the end of one, the output to take in place of that step's own.
            dry: Let no tool act, and leave the real run as it is. The dry run has a budget of its own.
            priority: In place of the earlier run's.
        """
        if priority not in (None, *PRIORITIES):
            raise InputError(
                f"priority: Give a whole number from 1, which goes first, to 5, not {priority!r}."
            )
        parent = await (await self.handle(run)).summary()
        # A dry run has a lineage of its own, so it waits for no run but the one that it begins from.
        is_fork = dry and not parent.dry
        rival = await self.store.read(ownership.open_run_of, parent.lineage)
        if rival and (rival == parent.run_id or not is_fork):
            owner = await self.handle(rival)
            await owner.reconcile(assume_lost=True)
            if (still := await self.store.read(runs.find, rival)).is_open:
                raise InputError(f"Run {rival} is still open ({still.status}). Wait for it, or cancel it.")
        given = _as_json(dict(outputs or {}), "output")
        given, verdict = await guarded_outputs(self.store, self.connection, parent, squad, given)
        inline, outputs_file = await self._carried(given, "outputs.json")
        request = RunInput(
            outputs=inline or {},
            outputs_file=outputs_file,
            dry=dry,
            resume=parent.run_id,
            squad=repaired(squad.to_data()) if isinstance(squad, Squad) else squad,
            budget=budget,
            from_step=from_step,
            model=model,
            store=self.store.id,
            priority=priority,
        )
        request.guarded = verdict and await seals.sealed(self.store, verdict, seals.subject_of(request))
        queue = task_queue or parent.task_queue
        summary = f"{'Dry run' if dry or parent.dry else 'Resume'} of {parent.squad}: {parent.task}"
        if is_fork:
            # The workflow id must go on naming the real run.
            own_id = f"{parent.workflow_id[:200]}-dry-{secrets.token_hex(4)}"
            return await self._launch(request, "Squad", own_id, queue, summary=summary)
        await (await self.handle(parent.run_id)).closed()
        handle = await self._launch(request, "Squad", parent.workflow_id, queue, summary=summary)
        if handle.is_new:
            return handle
        if await self._is_resuming(handle, parent.lineage):
            raise InputError(
                f"Run {handle.run_id} is open under the id '{parent.workflow_id}'. Wait for it, or cancel it."
            )
        # Another run has the id now, or an ended one that no worker has closed.
        free_id = f"{parent.workflow_id[:200]}-resume-{secrets.token_hex(4)}"
        return await self._launch(request, "Squad", free_id, queue, summary=summary)

    async def _is_resuming(self, run: RunHandle[Any], lineage: str) -> bool:
        if row := await self.store.read(runs.get, run.run_id):
            return row.is_open and row.lineage == lineage
        request = await first_request(self.connection, run.workflow_id, run.run_id)
        with suppress(InputError):
            if request and request.resume:
                return (await self.store.read(runs.find, request.resume)).lineage == lineage
        return False

    async def _launch(
        self,
        request: RunInput,
        workflow_type: str,
        workflow_id: str,
        task_queue: str,
        *,
        summary: str,
        only_once: bool = False,
        output: Any = None,
    ) -> RunHandle[Any]:
        from temporalio.common import WorkflowIDReusePolicy as Reuse
        from temporalio.exceptions import WorkflowAlreadyStartedError

        if only_once:
            # Temporal forgets a closed run after its retention; the store does not.
            with suppress(NotFoundError):
                earlier = await self.store.read(runs.find, workflow_id)
                if earlier.workflow_id == workflow_id:
                    return RunHandle(self.store, self.connection, earlier.run_id, workflow_id, output)
        temporal = await self.connection.get()
        with explained("start the run"):
            try:
                started = await temporal.start_workflow(
                    workflow_type,
                    encode(request),
                    id=workflow_id,
                    task_queue=task_queue,
                    id_reuse_policy=Reuse.REJECT_DUPLICATE if only_once else Reuse.ALLOW_DUPLICATE,
                    static_summary=plain_summary(summary),
                    priority=await self.priority_of(request),
                    request_eager_start=True,
                    rpc_timeout=timedelta(seconds=30),
                )
            except WorkflowAlreadyStartedError:
                return await self._from_temporal(temporal, workflow_id, output)
        run_id = str(started.result_run_id)
        # The run has begun whatever the store says, and its worker will write it there.
        with suppress(OperationalError, InterfaceError):
            await self.store.write(api_starts.note_launch, run_id, workflow_id, request)
        return RunHandle(self.store, self.connection, run_id, workflow_id, output, is_new=True)

    async def _from_temporal(
        self, temporal: "TemporalClient", workflow_id: str, output: Any
    ) -> RunHandle[Any]:
        described = await temporal.get_workflow_handle(workflow_id).describe(rpc_timeout=timedelta(seconds=5))
        return RunHandle(self.store, self.connection, described.raw_info.first_run_id, workflow_id, output)

    async def handle(self, run: str, *, output: Any = None) -> RunHandle[Any]:
        """Find a run by its id, its short id, the start of its id, or a workflow id for its latest run."""
        try:
            found = await self.store.read(runs.find, run)
        except NotFoundError as missing:
            if (start := await self.store.read(api_starts.latest, run)) and start.run_id == run:
                return RunHandle(self.store, self.connection, run, start.workflow_id, output)
            # A run that no worker has picked up yet may be known only to Temporal.
            try:
                with explained("find the run"):
                    return await self._from_temporal(await self.connection.get(), run, output)
            except (UnavailableError, InputError):
                raise missing from None
        if run == found.workflow_id and not found.is_open:
            with suppress(UnavailableError, InputError), explained("find the run"):
                latest = await self._from_temporal(await self.connection.get(), run, output)
                if (
                    not await self.store.read(runs.get, latest.run_id)
                    and (await latest.recorded_state(reconcile=True)).is_open
                ):
                    return latest
        return RunHandle(self.store, self.connection, found.run_id, found.workflow_id, output)

    async def erase(
        self, context: Mapping[str, Any], *, dry_run: bool = False, cancel: bool = False
    ) -> Erased:
        """Delete, for good, all that is stored of the runs whose context has all these values.

        Args:
            dry_run: Count, and delete nothing.
            cancel: Cancel those that are open.

        Raises:
            RefusedError: Some are open and `cancel` is false. Nothing was changed.
        """
        from comitia.starter.erasure.eraser import Eraser

        customer = Customer(_as_json(dict(context), "context"))
        return await Eraser(self.store, self.connection, customer, dry_run=dry_run).erase(cancel=cancel)

    async def list(
        self,
        *,
        status: Sequence[str] = (),
        squad: str | None = None,
        context: Mapping[str, Any] | None = None,
        purpose: Sequence[str] = (),
        limit: int = 50,
        offset: int = 0,
        search: str | None = None,
        since: When | None = None,
        until: When | None = None,
        month: str | None = None,
        time_zone: str = "UTC",
        ok: bool | None = None,
        definition: str | None = None,
    ) -> Sequence[RunSummary]:
        """List runs, newest first, correcting any that Temporal has ended or lost.

        Args:
            search: Words that must all occur in a run's task, names, context, files' names or input.
            since: The first moment at which a run may have started: a time, a date, or an age such as `7d`.
            until: The first moment left out.
            month: Such as `2027-01`, in place of `since` and `until`.
            time_zone: Of the month, and of dates and times that name none.
            ok: Only runs that ended well; or with False, those that ended in any other way.
            definition: The digest of a definition, or its start.
        """
        period = period_of(since, until, month, time_zone)

        async def listed() -> Sequence[RunSummary]:
            return await self.store.read(
                runs.search,
                status=status,
                squad=squad,
                context=context,
                purpose=purpose,
                limit=limit,
                offset=offset,
                words=search,
                period=period,
                ok=ok,
                definition=definition,
            )

        found = await listed()
        try:
            if any(run.is_open for run in found):
                await self.connection.get()
        except UnavailableError:
            return found
        still_open = [
            RunHandle[Any](self.store, self.connection, r.run_id, r.workflow_id) for r in found if r.is_open
        ]
        return (
            await listed() if any(await asyncio.gather(*(run.reconcile() for run in still_open))) else found
        )

    async def definitions(self, *, squad: str | None = None, limit: int = 50) -> Sequence[DefinitionSummary]:
        """Count the runs of each definition, the latest in use first."""
        return await self.store.read(definitions.summaries, squad=squad, limit=limit)


def _as_json(value: Any, name: str) -> Any:
    try:
        data = repaired(
            value.model_dump(mode="json")
            if isinstance(value, BaseModel)
            else to_jsonable_python(repaired(value))
        )
        json.dumps(data, allow_nan=False)
    except (PydanticSerializationError, ValueError, RecursionError) as error:
        raise InputError(f"The {name} is not JSON: {error}. Give plain data or a pydantic model.") from None
    return data


@asynccontextmanager
async def connect(
    *,
    task_queue: str = DEFAULT_TASK_QUEUE,
    settings: Settings | None = None,
    temporal: "TemporalClient | None" = None,
    start_server: bool = False,
    squads: Iterable[Squad] = (),
) -> AsyncIterator[Client]:
    """Open a client, for runs that a worker elsewhere serves.

    Args:
        temporal: An application's own Temporal client.
        start_server: With no server configured, start the embedded one if it is not running.
        squads: Their guards see what this client sends to their runs, before Temporal does.
    """
    settings = settings or Settings.load()
    store = await asyncio.to_thread(Store, settings)
    connection = Connection(settings, start_server=start_server, temporal=temporal)
    connection.guards.add(*squads)
    try:
        yield Client(store, connection, task_queue)
    finally:
        await connection.close()
        await asyncio.to_thread(store.close)
