"""Runs squads in a test, on a real Temporal server and against a scripted model."""

import asyncio
import os
import uuid
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Unpack

from anthropic import AsyncAnthropic
from temporalio.client import Client as TemporalClient

from comitia.claude.endpoints import OTHER_MODELS
from comitia.protocol.failures import RefusedError
from comitia.protocol.payload import digest
from comitia.protocol.public import Gate, Result, RunState
from comitia.settings import Settings
from comitia.squad.squad import Squad
from comitia.starter import Client, RunHandle
from comitia.starter.client import StartOptions
from comitia.store.records.reading import RunReport
from comitia.testing import replays
from comitia.testing.model import ScriptedModel
from comitia.testing.replays import Replay
from comitia.worker import serve

_LOOK_SECONDS = 0.1
# A key is hidden wherever an error holds it, so this must be no word that the scripted model says.
_KEY = "not-a-real-key"
# A test sits out a wait that ends this soon by itself.
_SHORT_WAIT = timedelta(seconds=60)


class Harness:
    """A store and a task queue of the test's own.

    Attributes:
        settings: Change them before `serve` or `run`.
    """

    def __init__(self, model: ScriptedModel, address: str, settings: Settings) -> None:
        self.model = model
        self.address = address
        self.settings = settings
        self.task_queue = f"test-{uuid.uuid4()}"

    @asynccontextmanager
    async def serve(self, *squads: Squad, **options: Any) -> AsyncIterator[Client]:
        """Run a worker for the squads, and give a client. The options are those of `comitia.serve`."""
        async with AsyncAnthropic(base_url=self.model.url, api_key=_KEY) as model_client:
            temporal = await TemporalClient.connect(self.address)
            given = {"model_client": model_client, "task_queue": self.task_queue, **options}
            if isinstance(listed := given["model_client"], Mapping):
                # A model that is not listed must not reach the real API.
                given["model_client"] = {OTHER_MODELS: model_client, **listed}
            async with serve(*squads, settings=self.settings, temporal=temporal, **given) as client:
                yield client

    def run(
        self,
        squad: Squad,
        task: str,
        *,
        approve: bool = False,
        answers: Sequence[Any] | Mapping[str, Any] = (),
        events: Mapping[str, Any] | None = None,
        **options: Unpack[StartOptions],
    ) -> Result[Any]:
        """Run a squad to its end from a plain test function.

        Args:
            approve: Approve every gate. Otherwise a gate fails the test, which would wait for ever.
            answers: To its questions: a list in the order that they come, or by words that a question holds.
            events: By name, the data to send whenever the run waits for that event.
        """
        in_order = iter(answers)

        def answer_to(question: Gate) -> Any:
            if isinstance(answers, Mapping):
                answer = next((answers[words] for words in answers if words in question.prompt), None)
            else:
                answer = next(in_order, None)
            if answer is None:
                raise AssertionError(f"The run asks {question.prompt!r}. Add an answer to answers=.")
            return answer

        async def run_to_end() -> Result[Any]:
            async with self.serve(squad) as client:
                run = await client.start(squad, task, **options)
                sending = asyncio.create_task(_send_events(client, run, events or {}))
                async for gate in run.approvals():
                    people = gate.approvers or ["test", *(f"test {n}" for n in range(2, gate.required + 1))]
                    if gate.kind == "question":
                        await run.answer(gate.id, answer_to(gate), by=people[0])
                        continue
                    if not approve:
                        raise AssertionError(
                            f"The run waits at {gate.path}. Pass approve=True, or use serve()."
                        )
                    for person in people[: gate.required]:
                        await run.approve(gate.id, by=person)
                await sending
                return await run.result()

        return asyncio.run(run_to_end())

    def replay(
        self, path: str | os.PathLike[str], squad: Squad | None = None, *, exact: bool = True
    ) -> Replay:
        """Replay a file that `comitia export` wrote, from a plain test function. No tool runs.

        Args:
            squad: Today's squad, with its tools. By default, the definition that the run had.
            exact: Fail if the replay goes otherwise than the run did. Without it, script replies for
                whatever is asked anew, and read the `differences`.

        Raises:
            AssertionError: The replay went otherwise.
        """
        export, earlier = replays.read_export(path), len(self.model.requests)
        # Without its `@deps` function, which would open the tools' real connections.
        code = [item for item in squad.code.objects() if item is not squad.code.deps] if squad else []

        async def replay_to_end() -> RunReport:
            async with self.serve(tools=code) as client:
                return await replays.resumed(client, export, squad)

        report = asyncio.run(replay_to_end())
        found = replays.differences(export, report, self.model.requests[earlier:])
        if found and exact:
            raise AssertionError("\n- ".join([f"The replay of {path} went otherwise:", *found[:20]]))
        return Replay(report, export.result, found)


async def _send_events(client: Client, run: RunHandle[Any], events: Mapping[str, Any]) -> None:
    """Send each event that the run waits for. If only another could move it on, end it and fail the test."""
    while (state := await run.recorded_state(reconcile=True)).is_open:
        for awaited in state.awaited_events:
            if awaited.name in events:
                with suppress(RefusedError):
                    await run.send(awaited.name, events[awaited.name], id=digest(awaited.path))
        missing = [awaited.name for awaited in state.awaited_events if awaited.name not in events]
        if missing and await _is_stalled(client, run, state):
            await run.cancel()
            raise AssertionError(
                f"The run waits for the event '{missing[0]}'. Add it to events=, or use serve()."
            )
        await asyncio.sleep(_LOOK_SECONDS)


async def _is_stalled(client: Client, run: RunHandle[Any], state: RunState) -> bool:
    soon = datetime.now(UTC) + _SHORT_WAIT
    ends = [step.details.get("until") for step in state.steps if step.status == "waiting"]
    if state.pending_approvals or any(end and datetime.fromisoformat(end) < soon for end in ends):
        return False
    described = await (await client.connection.get()).get_workflow_handle(run.workflow_id).describe()
    raw = described.raw_description
    return (
        not (raw.pending_activities or raw.HasField("pending_workflow_task"))
        and state == await run.recorded_state()
    )
