"""The activity in which a flow's function takes a turn.

A worker keeps suspended functions, so that a turn costs the same however many came before. One that it lacks,
or that has missed turns, is brought up to date from the store.
"""

import asyncio
from functools import partial
from typing import Any

from sqlalchemy import Connection

from comitia.activities.flows.endings import Ending
from comitia.activities.flows.execution import Execution, LoadedTurn
from comitia.activities.flows.guarding import guarded_ending
from comitia.activities.flows.steps import AskedStep
from comitia.activities.flows.threads import FlowThread
from comitia.activities.flows.values import Whole, is_at_hand
from comitia.activities.registration import implements
from comitia.activities.services import Services
from comitia.errors import did_you_mean
from comitia.protocol.failures import Fault, fault
from comitia.protocol.flows import ADVANCE_FLOW, FlowAnswer, FlowRequest, StepRequest, Turn
from comitia.protocol.values import INLINE_BYTES, Value
from comitia.squad.flow_function import FlowFunction
from comitia.squad.limits import MAX_FLOW_WIDTH
from comitia.store.records import recording
from comitia.store.reuse import flow_log

_TURNS_READ_AT_ONCE = 200
_ANSWER_BYTES = 512 * 1024
# A rehearsal runs the function from its top at each of its first turns, to show up a clock or chance.
_REHEARSED_TURNS = 50


@implements(ADVANCE_FLOW, writes_records=True)
async def advance_flow(services: Services, request: FlowRequest) -> FlowAnswer:
    """Give the function a turn's replies, store the turn, and return what the function wants next."""
    if (function := services.code.flows.get(request.flow)) is None:
        hint = did_you_mean(request.flow, services.code.flows)
        raise fault(Fault.FLOW_FAILED, f"This worker does not serve the flow '{request.flow}'. {hint}")
    kept = services.shared(SuspendedFlows)
    name = (request.run.run_id, request.path)
    execution = kept.take(name, request.turn.number) or await _new_execution(services, function, request)
    try:
        await _catch_up(services, execution, request)
        answer = await _answer(services, execution, request)
    except BaseException:
        kept.discard(execution)
        raise
    if execution.has_ended or (execution.opening.is_rehearsal and execution.turns < _REHEARSED_TURNS):
        kept.discard(execution)
    else:
        kept.put(name, execution)
    return answer


async def _new_execution(services: Services, function: FlowFunction[Any], request: FlowRequest) -> Execution:
    run, opening = request.run, request.turn.opening
    if opening is None:
        (first,) = await services.store.read(flow_log.turns, run, request.path, range(1))
        opening = first.opening
    assert opening is not None
    has_past = run.root_id or run.forked_from
    memories = await services.store.read(flow_log.memories, run.lineage, opening.place) if has_past else {}
    return Execution(services, function, opening, memories)


async def _catch_up(services: Services, execution: Execution, request: FlowRequest) -> None:
    run, latest = request.run, request.turn

    def load(db: Connection | None, turn: Turn) -> LoadedTurn:
        return LoadedTurn(turn, [Whole.read(db, run.lineage, value) for value in _values_in(turn)])

    def read(db: Connection, numbers: range) -> list[LoadedTurn]:
        return [load(db, turn) for turn in flow_log.turns(db, run, request.path, numbers)]

    for start in range(execution.turns, latest.number, _TURNS_READ_AT_ONCE):
        numbers = range(start, min(start + _TURNS_READ_AT_ONCE, latest.number))
        if not await _play(execution, await services.store.read(read, numbers)):
            return
    is_whole = all(map(is_at_hand, _values_in(latest)))
    await _play(execution, [load(None, latest) if is_whole else await services.store.read(load, latest)])


def _values_in(turn: Turn) -> list[Value]:
    opening = [turn.opening.task, turn.opening.input] if turn.opening else []
    return [*opening, *(reply.outcome.output if reply.outcome else Value() for reply in turn.replies)]


async def _play(execution: Execution, turns: list[LoadedTurn]) -> bool:
    """Take some turns, and tell whether another can follow."""
    thread = FlowThread(execution.function, execution.interrupt)
    execution.is_playing = True
    if place := await thread.run(partial(execution.play, turns), execution.is_overdue):
        execution.time_out(place)
    else:
        execution.is_playing = False
    return not (execution.ending and execution.ending.error)


async def _answer(services: Services, execution: Execution, request: FlowRequest) -> FlowAnswer:
    run, ending, dropped = request.run, execution.ending or Ending(), dict(execution.steps.dropped)
    ending = await guarded_ending(services, request, execution.function, ending)
    starting, has_more = ([], False) if execution.has_ended else _to_start(execution)
    answer = FlowAnswer(
        start=[described for _, described in starting],
        taken=list(execution.taken),
        drop=list(dropped),
        excused=[id for id, is_excused in dropped.items() if is_excused],
        has_more=has_more,
        outcome=ending.outcome,
        error=ending.error,
        remark=ending.remark,
    )
    memories = execution.memories_to_keep()

    def write(db: Connection) -> None:
        recording.write_records(db, run, request.records)
        flow_log.write(db, run, request.path, request.turn, execution.opening.place, memories)
        for step, described in starting:
            described.input = step.input.write(db, run)
        if answer.outcome and ending.output:
            answer.outcome.output = ending.output.write(db, run)

    await services.write_patiently(write)
    return answer


def _to_start(execution: Execution) -> tuple[list[tuple[AskedStep, StepRequest]], bool]:
    """Return the steps that one answer can start, and whether another answer could start more at once."""
    starting: list[tuple[AskedStep, StepRequest]] = []
    room = _ANSWER_BYTES
    for step in execution.wanted():
        if len(execution.steps.started) + len(starting) >= MAX_FLOW_WIDTH:
            break
        if room <= 0:
            return starting, True
        starting.append((step, described := execution.request_for(step)))
        room -= INLINE_BYTES + len(described.model_dump_json(exclude_defaults=True))
    return starting, False


class SuspendedFlows:
    """The functions that wait on this worker, by run and path. The longest unused is closed first."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._kept: dict[tuple[str, str], Execution] = {}
        self._closing: set[asyncio.Task[Any]] = set()
        services.cleanup.push_async_callback(self._close_all)

    def take(self, name: tuple[str, str], turn: int) -> Execution | None:
        """Remove and return a function, unless it is past this turn, as it is when an activity is retried."""
        execution = self._kept.pop(name, None)
        if execution and execution.turns > turn:
            self.discard(execution)
            return None
        return execution

    def put(self, name: tuple[str, str], execution: Execution) -> None:
        """Keep a function for its next turn."""
        if rival := self._kept.pop(name, None):
            self.discard(rival)
        self._kept[name] = execution
        while len(self._kept) > self._services.settings.cached_runs:
            self.discard(self._kept.pop(next(iter(self._kept))))

    def discard(self, execution: Execution) -> None:
        """Close a function in a thread, since its `finally` blocks may do anything."""
        if execution.give_up():
            thread = FlowThread(execution.function, execution.interrupt)
            task = self._services.in_background(thread.run(execution.close, execution.is_overdue))
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)

    async def _close_all(self) -> None:
        while self._kept:
            self.discard(self._kept.popitem()[1])
        if self._closing:
            await asyncio.wait(self._closing)
