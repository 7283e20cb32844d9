"""Runs a squad again and again, on a Temporal Schedule."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Literal, Unpack

from comitia.errors import InputError, NotFoundError
from comitia.protocol.payload import Payload
from comitia.protocol.summary import plain_summary
from comitia.protocol.wire import encode
from comitia.squad.base import parse_duration
from comitia.squad.squad import Squad
from comitia.starter.client import Client, StartOptions
from comitia.starter.connection import explained
from comitia.store.records import retention

if TYPE_CHECKING:
    from temporalio.client import ScheduleDescription, ScheduleHandle, ScheduleSpec

Overlap = Literal["skip", "buffer", "allow"]

_MEMO = "comitia"
# After an outage, Temporal's default would start every run missed in a year, each with a budget of its own.
_CATCH_UP = timedelta(minutes=10)


class ScheduleSummary(Payload):
    """A schedule.

    Attributes:
        when: As it was given when the schedule was made.
        recent_runs: The ids of its last few runs, oldest first.
    """

    id: str
    squad: str
    task: str
    when: str
    task_queue: str
    paused: bool
    next_at: datetime | None
    runs: int
    recent_runs: list[str]


class Schedules:
    """Comitia's schedules in a client's namespace. An application's other schedules are never touched."""

    def __init__(self, client: Client) -> None:
        self._client = client

    async def create(
        self,
        squad: Squad | str,
        task: str,
        *,
        cron: str | None = None,
        every: timedelta | str | float | None = None,
        time_zone: str | None = None,
        overlap: Overlap = "skip",
        paused: bool = False,
        **options: Unpack[StartOptions],
    ) -> ScheduleSummary:
        """Make a schedule. Each of its runs has its own id, rows and budget.

        Args:
            squad: A definition, which is fixed now; or a name, for whatever the worker serves at each run.
            cron: Five fields, such as `0 9 * * MON-FRI`, in `time_zone` or else UTC.
            every: An interval, such as `2h`.
            overlap: What to do when the last run is still open: skip this one, start it after, or start it.
            options: Those of `Client.start`. `id` names the schedule; by default the squad does.
        """
        from temporalio import client as sdk

        spec, when = _spec(cron, every, time_zone)
        policies = {
            "skip": sdk.ScheduleOverlapPolicy.SKIP,
            "buffer": sdk.ScheduleOverlapPolicy.BUFFER_ONE,
            "allow": sdk.ScheduleOverlapPolicy.ALLOW_ALL,
        }
        if overlap not in policies:
            raise InputError(f"'{overlap}' is no rule for overlap. Choose from: {', '.join(policies)}.")
        name = squad.name if isinstance(squad, Squad) else squad
        schedule_id, task_queue = (
            options.get("id") or name,
            options.get("task_queue") or self._client.task_queue,
        )
        temporal = await self._client.connection.get()
        request = await self._client.request_for(squad, task, **options)
        if request.guarded and request.guarded.stops:
            why = request.guarded.blocked or request.guarded.failure
            raise InputError(f"A guard would stop every run of this schedule, so none was made. {why}")
        schedule = sdk.Schedule(
            action=sdk.ScheduleActionStartWorkflow(
                "Squad",
                encode(request),
                id=schedule_id,
                task_queue=task_queue,
                static_summary=plain_summary(f"Scheduled {name}: {request.task}"),
                priority=await self._client.priority_of(request),
            ),
            spec=spec,
            policy=sdk.SchedulePolicy(overlap=policies[overlap], catchup_window=_CATCH_UP),
            state=sdk.ScheduleState(paused=paused),
        )
        memo = {"squad": name, "task": (request.task or "")[:500], "when": when, "task_queue": task_queue}
        try:
            with explained("make the schedule"):
                await temporal.create_schedule(schedule_id, schedule, memo={_MEMO: memo})
        except sdk.ScheduleAlreadyRunningError:
            raise InputError(f"The schedule '{schedule_id}' exists. Delete it, or give another id.") from None
        uploads = [*request.files, *filter(None, [request.input_file])]
        await self._client.store.write(retention.pin, await self._holder(schedule_id), uploads)
        return await self.get(schedule_id)

    async def get(self, id: str) -> ScheduleSummary:
        """Return one schedule."""
        with _explained("read the schedule", id):
            described = await (await self._handle(id)).describe()
        return await _summary(described)

    async def list(self) -> Sequence[ScheduleSummary]:
        """List the schedules by id. Temporal may take a moment to list a new one."""
        temporal = await self._client.connection.get()
        with explained("list schedules"):
            ids = [found.id async for found in await temporal.list_schedules() if _MEMO in await found.memo()]
        listed = []
        for schedule_id in sorted(ids):
            try:
                listed.append(await self.get(schedule_id))
            except NotFoundError:
                continue
        return listed

    async def pause(self, id: str) -> ScheduleSummary:
        """Start no more runs until `unpause`. Open runs go on."""
        return await self._act(id, "pause")

    async def unpause(self, id: str) -> ScheduleSummary:
        """Start runs again. Those missed meanwhile are not made up."""
        return await self._act(id, "unpause")

    async def trigger(self, id: str) -> ScheduleSummary:
        """Start a run now, under the schedule's rule for overlap."""
        return await self._act(id, "trigger")

    async def delete(self, id: str) -> ScheduleSummary:
        """Delete a schedule, and return it as it was. Its runs stay, and open ones go on."""
        summary = await self.get(id)
        with _explained("delete the schedule", id):
            await (await self._handle(id)).delete()
        await self._client.store.write(retention.pin, await self._holder(id), [])
        return summary

    async def _act(self, id: str, verb: str) -> ScheduleSummary:
        await self.get(id)
        with _explained(f"{verb} the schedule", id):
            await getattr(await self._handle(id), verb)()
        return await self.get(id)

    async def _handle(self, id: str) -> "ScheduleHandle":
        return (await self._client.connection.get()).get_schedule_handle(id)

    async def _holder(self, id: str) -> str:
        return f"schedule/{(await self._client.connection.get()).namespace}/{id}"


def _spec(
    cron: str | None, every: timedelta | str | float | None, time_zone: str | None
) -> tuple["ScheduleSpec", str]:
    from temporalio.client import ScheduleIntervalSpec, ScheduleSpec

    if (cron is None) == (every is None):
        raise InputError("Say when, with either a cron line such as '0 9 * * *' or an interval such as 2h.")
    if cron is not None:
        return ScheduleSpec(cron_expressions=[cron], time_zone_name=time_zone), f"{cron} {time_zone or 'UTC'}"
    if time_zone:
        raise InputError("An interval has no time zone. For a time of day, use a cron line.")
    try:
        interval = parse_duration(every)
    except ValueError as error:
        raise InputError(str(error)) from None
    return ScheduleSpec(intervals=[ScheduleIntervalSpec(interval)]), f"every {every}"


async def _summary(described: "ScheduleDescription") -> ScheduleSummary:
    if (memo := (await described.memo()).get(_MEMO)) is None:
        raise NotFoundError(f"The schedule '{described.id}' is not Comitia's. Use `temporal schedule`.")
    info, paused = described.info, described.schedule.state.paused
    return ScheduleSummary(
        **memo,
        id=described.id,
        paused=paused,
        next_at=None if paused else next(iter(info.next_action_times), None),
        runs=info.num_actions,
        recent_runs=[getattr(done.action, "first_execution_run_id", "") for done in info.recent_actions],
    )


@contextmanager
def _explained(doing: str, id: str) -> Iterator[None]:
    from temporalio.service import RPCError, RPCStatusCode

    with explained(doing):
        try:
            yield
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                raise NotFoundError(
                    f"There is no schedule '{id}'. `comitia schedule list` shows them."
                ) from None
            raise
