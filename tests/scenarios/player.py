"""Plays a life as an operator would: starts and resumes runs, has people decide, and brings on mishaps."""

import asyncio
import math
import time
import traceback
import uuid
from contextlib import suppress
from dataclasses import dataclass

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType, ResetReapplyExcludeType
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import WorkflowFailureError, WorkflowQueryFailedError
from temporalio.service import RPCError

from comitia import Budget, ComitiaError, NotFoundError, RefusedError, RunState, UnavailableError
from tests.scenarios import books, guards
from tests.scenarios.lives import Life
from tests.scenarios.log import Act, Ask, Blow, Breach, Call, Decision, End, Hold, Note, Sent, Start, run_key
from tests.scenarios.neighbour import set_limit, sharing_a_limit
from tests.scenarios.oracle import judge
from tests.scenarios.people import moves_at
from tests.scenarios.talker import Talker
from tests.scenarios.what_ifs import try_what_if
from tests.scenarios.world import World

# A run that shows no sign of life for this long has stalled. It allows for a very busy machine.
PATIENCE_SECONDS = 90
_LONGEST_LIFE_SECONDS = 900
_TICK_SECONDS = 0.1
_ASK_AGAIN_SECONDS = 10


@dataclass(frozen=True)
class Story:
    """A life as it was played, and what it broke."""

    life: Life
    events: list
    breaches: list[Breach]


async def play(life, ground, *, replays=0):
    """Play a life and judge it. Up to `replays` histories of each run are replayed."""
    world, breaches = World(life, ground), []
    try:
        async with asyncio.timeout(_LONGEST_LIFE_SECONDS), world.opened(), sharing_a_limit(world):
            await _play_chapters(world, breaches, replays)
    except Exception:  # One life that cannot be played must not cost the account of all the others.
        return Story(life, world.events(), [Breach("the life can be played", traceback.format_exc())])
    events = world.events()
    return Story(life, events, [*judge(life, events), *dict.fromkeys(breaches)])


async def _play_chapters(world, breaches, replays):
    life, runs = world.life, {}
    for number in range(len(life.chapters)):
        world.tools.tree, world.chapter = life.tree_in(number), number
        try:
            started = await _start(world, number, runs)
        except ComitiaError as error:
            breaches.append(Breach("a run can be started", f"Start {number + 1} was refused: {error}"))
            break
        watches = [Watch(world, number, run, runs) for run in started]
        await asyncio.gather(*(watch.to_the_end() for watch in watches))
        # A call that waits for a hung tool's thread gets its chance to act late.
        if world.tools.release():
            await asyncio.sleep(0.5)
        if not runs:
            break
        for run in started if life.temper.guarding else ():
            if run in runs:
                await guards.search(world, run, runs[run])
        breaches += await books.audit(world, runs, watches, replays)
        if life.chapters[number].what_if:
            await try_what_if(world, number, *next(reversed(runs.items())), _path_of)


async def _start(world, number, runs):
    life, client = world.life, world.client
    chapter, squad = life.chapters[number], world.squad_in(number)
    parent = next(reversed(runs), None)
    began, redo = time.time(), _path_of(chapter.redo, runs.get(parent))
    await set_limit(world, number)
    if number == 0:
        started = [
            await client.start(
                squad,
                "The task" + life.temper.secret("task"),
                input="The brief" + life.temper.secret("input"),
                context=world.context,
                id=world.name,
                task_queue=world.name,
            )
        ]
    elif chapter.has_rival:
        request = {
            "resume": parent.run_id,
            "squad": squad.to_data(),
            "budget": life.caps_in(number),
            "from_step": redo,
        }
        names = [f"{world.name}-{number}{side}" for side in "ab"]
        await world.stop_worker()
        for name in names:
            await world.temporal.start_workflow("Squad", request, id=name, task_queue=world.name)
        started = [await client.handle(name) for name in names]
        await world.start_worker()
    else:
        budget = Budget(**life.caps_in(number))
        started = [await client.resume(parent.run_id, squad=squad, budget=budget, from_step=redo)]
    world.log += [Start(run=run_key(run.run_id), at=began, chapter=number, redo=redo) for run in started]
    return started


def _path_of(node, report):
    steps = report.steps if report else []
    return min((step.path for step in steps if step.path.split("/")[-1] == node), default=None)


class Watch:
    """Sees one run to its end. If it opened, its report goes into the lineage's `runs`, under its handle."""

    def __init__(self, world, chapter, run, runs):
        self.world, self.chapter, self.run, self.runs = world, chapter, run, runs
        self.key = run_key(run.run_id)
        self.workflow = world.temporal.get_workflow_handle(run.workflow_id)
        self.resets = 0
        self._mishaps = list(world.life.chapters[chapter].mishaps)
        self._asks = {}
        self._stuck_at = ""
        self._steps_seen = set()
        self._answered_at = {}
        self._hold, self._unpause_at = None, math.inf
        self._talker = Talker(world, run)

    async def to_the_end(self):
        while True:
            await self._note_end(stalled=not await self._follow())
            late = [mishap for mishap in self._mishaps if mishap.kind == "reset"]
            self._mishaps = []
            if not (late and await self.reset(late[0])):
                return

    async def _follow(self):
        """Answer gates and bring on mishaps until Temporal closes the run. Return false if it stalled."""
        closed = asyncio.create_task(self._closed())
        signs, stirred, looked = None, time.monotonic(), time.monotonic()
        try:
            while not closed.done():
                now, count = time.monotonic(), self._signs_of_life()
                # A resume that only reuses steps makes no call and asks nobody, and is not stalled.
                if (latest := (count, len(self._steps_seen))) != signs:
                    signs, stirred = latest, now
                if now - stirred > PATIENCE_SECONDS:
                    await self._close_by_force(closed)
                    return False
                if self.world.tools.wants_restart and not self.world.life.chapters[self.chapter].has_rival:
                    await self.restart()
                elif now >= self._unpause_at:
                    await self._unpause()
                elif self._mishaps and count >= self._mishaps[0].after:
                    mishap = self._mishaps.pop(0)
                    if await getattr(self, mishap.kind)(mishap):
                        closed.cancel()
                        closed = asyncio.create_task(self._closed())
                elif now - looked > min(1, 0.3 + (now - stirred) / 2):
                    await self._answer_gates()
                    await self._talker.talk()
                    await self._send_events()
                    looked = time.monotonic()
                await asyncio.wait([closed], timeout=_TICK_SECONDS)
            return closed.result()
        finally:
            closed.cancel()

    async def _closed(self):
        with suppress(WorkflowFailureError):
            await self.workflow.result()
        return True

    def _signs_of_life(self):
        events = (*self.world.log, *self.world.model.calls())
        return sum(event.run == self.key and isinstance(event, Call | Act | Ask) for event in events)

    async def _close_by_force(self, closed):
        described = (await self.workflow.describe()).raw_description
        last = (await self.workflow.fetch_history()).events[-12:]
        events = [f"{e.event_time.ToJsonString()} {EventType.Name(e.event_type)}" for e in last]
        pending = [described.pending_workflow_task, *described.pending_activities]
        self._stuck_at = "\n".join(map(str, [*events, *pending]))
        for close in (self.cancel, self.terminate):
            if not closed.done():
                await close()
                await asyncio.wait([closed], timeout=PATIENCE_SECONDS / 3)

    async def cancel(self, _=None):
        self._blow("cancel")
        with suppress(ComitiaError):
            await self.run.cancel()

    async def terminate(self, _=None):
        self._blow("terminate")
        with suppress(RPCError):
            await self.workflow.terminate()

    async def restart(self, _=None):
        self.world.tools.wants_restart = False
        self._blow("restart")
        await self.world.stop_worker()
        await self.world.start_worker()

    async def steer(self, mishap):
        nodes = list(self.world.life.tree_in(self.chapter).walk())
        step = nodes[int(mishap.share * 100) % len(nodes)].id if mishap.share < 0.4 else None
        note = Note(run=self.key, text=f"note-{uuid.uuid4().hex[:10]}", step=step, reply="unknown")
        self.world.log.append(note)
        with suppress(ComitiaError, RPCError):
            await self.run.steer(note.text + self.world.life.temper.secret("note"), by="ana", step=step)
            note.reply, note.replied_at = "accepted", time.time()

    async def pause(self, mishap):
        """Pause the run for a while, in which people go on deciding and other mishaps strike."""
        with suppress(ComitiaError, RPCError):
            await self.run.pause(by="ana")
            self.world.log.append(hold := Hold(run=self.key))
            self._hold = hold
        self._unpause_at = time.monotonic() + 2 * mishap.share

    async def _unpause(self):
        if self._hold:
            self._hold.until = min(self._hold.until, time.time())
        with suppress(UnavailableError, RPCError):
            with suppress(RefusedError):
                await self.run.unpause(by="bo")
            self._unpause_at = math.inf

    async def reset(self, mishap):
        """Do as `temporal workflow reset` does, and tell whether there is now a new history to follow."""
        history = await self.workflow.fetch_history()
        points = [
            e.event_id for e in history.events if e.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
        ]
        if not points:
            return False
        kinds = ResetReapplyExcludeType
        left_out = [kinds.RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL, kinds.RESET_REAPPLY_EXCLUDE_TYPE_UPDATE]
        request = ResetWorkflowExecutionRequest(
            namespace=self.world.temporal.namespace,
            workflow_execution=WorkflowExecution(workflow_id=self.run.workflow_id, run_id=history.run_id),
            reason="A drawn mishap",
            workflow_task_finish_event_id=points[int(mishap.share * (len(points) - 1))],
            request_id=str(uuid.uuid4()),
            reset_reapply_exclude_types=[] if mishap.reapplies else left_out,
        )
        blow = self._blow("reset")
        try:
            await self.world.temporal.workflow_service.reset_workflow_execution(request)
        except RPCError:
            self.world.log.remove(blow)
            return False
        self.resets += 1
        return True

    def _blow(self, kind):
        self.world.log.append(blow := Blow(run=self.key, kind=kind))
        return blow

    async def _answer_gates(self):
        if not self.resets:
            state = await self.run.recorded_state()
            gates = state.pending_approvals
            self._steps_seen |= {(step.path, step.status) for step in state.steps}
        else:
            # The record of a run that was reset may be behind, and Temporal's own tools ask the workflow.
            try:
                gates = RunState.model_validate(await self.workflow.query("state")).pending_approvals
            except (RPCError, WorkflowQueryFailedError):
                return
        for gate, ask in [(gate, self._ask_for(gate)) for gate in gates]:
            is_due = (
                not gate.deadline and time.monotonic() - self._answered_at.get(ask, 0) > _ASK_AGAIN_SECONDS
            )
            if ask not in self._answered_at or is_due:
                for move in moves_at(gate, self.world.life, self.chapter, self.resets):
                    await self._send(Decision(run=self.key, ask=ask, reply="unknown", **move))
                self._answered_at[ask] = time.monotonic()

    async def _send_events(self):
        """Send each awaited event twice under one id, as a webhook may."""
        if not any(node.traits.get("waits_for") == "event" for node in self.world.life.tree.walk()):
            return
        for name in {event.name for event in (await self.run.recorded_state()).awaited_events} - {"never"}:
            self.world.log.append(Sent(run=self.key, name=name))
            with suppress(ComitiaError, RPCError):
                for id in [uuid.uuid4().hex] * 2:
                    await self.run.send(name, id=id)

    def _ask_for(self, gate):
        name = (gate.id, gate.requested_at, self.resets)
        if name not in self._asks:
            shown = gate.model_dump(include={"path", "kind", "prompt", "subject", "tool"})
            self._asks[name] = Ask(run=self.key, at=gate.requested_at.timestamp(), gate=gate.id, **shown)
            self.world.log.append(self._asks[name])
        return self._asks[name]

    async def _send(self, decision):
        self.world.log.append(decision)
        details = {
            "comment": "Again." + self.world.life.temper.secret("comment"),
            "edit": decision.edit,
            "budget": Budget(**decision.adds) if decision.adds else None,
        }
        try:
            if decision.action == "answer":
                await self.run.answer(decision.ask.gate, decision.answer, by=decision.by)
            else:
                await self.run.decide(decision.action, decision.ask.gate, by=decision.by, **details)
            decision.reply = "accepted"
        except RefusedError as error:
            # A run may end between taking a decision and answering it.
            decision.reply = "unknown" if "ended" in str(error) or "completed" in str(error) else "refused"
        except (ComitiaError, RPCError):
            pass

    async def _note_end(self, *, stalled):
        # A run that is terminated as it opens may get its row between the two halves of one reading.
        for _ in range(5):
            if not (state := await self.run.recorded_state(reconcile=True)).is_open:
                break
            await asyncio.sleep(1)
        end = End(
            run=self.key,
            status=state.status,
            ok=bool(state.ok),
            stop_reason=state.stop_reason,
            stalled=stalled,
            stuck_at=self._stuck_at,
            limit=state.limit,
        )
        if state.error:
            end.error, end.message = state.error.kind, state.error.message
        self.world.log.append(end)
        await self._talker.note_end()
        try:
            report = await self.run.report()
        except NotFoundError:
            end.opened = False
            return
        self.runs[self.run] = report
        end.recorded_acts = frozenset(
            call.idempotency_key for each in self.runs.values() for call in each.tool_calls
        )
        end.recorded_decisions = frozenset(
            (g.id, d.by, d.action) for g in report.approvals for d in g.decisions
        )
        reused = {gate.id for gate in report.approvals if gate.closed_at == gate.requested_at}
        for gate in report.approvals:
            if gate.status == "expired" and gate.id not in reused and not self.resets:
                at = gate.closed_at.timestamp()
                self.world.log.append(Decision(run=self.key, at=at, ask=self._ask_for(gate), action="expire"))
