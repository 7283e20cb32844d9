"""Replays an exported run against today's squad, and says where the two part."""

import difflib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from comitia.errors import InputError
from comitia.formats.text import decode_text
from comitia.protocol.failures import RefusedError
from comitia.protocol.manifest import Manifest
from comitia.protocol.payload import to_json, unordered_digest
from comitia.protocol.public import Result, RunState
from comitia.protocol.values import as_text
from comitia.squad.budget import Budget
from comitia.squad.loading.files import read_squad
from comitia.squad.squad import Squad
from comitia.starter import Client, RunHandle
from comitia.store.records import exports, runs
from comitia.store.records.exports import Export, SentMessage
from comitia.store.records.reading import RunReport, ToolReport
from comitia.testing.request import Request

_SHOWN_LINES = 30
_SHOWN_CHARACTERS = 300


@dataclass(frozen=True)
class Replay:
    """What came of replaying an exported run.

    Attributes:
        report: The replay's whole record, with its steps and the tool calls that it would have made.
        recorded: The result of the run that was exported, unless that failed or was cancelled.
        differences: A sentence for each way in which the replay went otherwise.
    """

    report: RunReport
    recorded: Result[Any] | None
    differences: list[str]

    @property
    def result(self) -> Result[Any] | None:
        """The replay's own result, unless it failed."""
        return self.report.result


def read_export(path: str | os.PathLike[str]) -> Export:
    """Read a file that `comitia export` wrote."""
    try:
        return Export.model_validate_json(decode_text(str(path), Path(path).read_bytes()))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except ValidationError as error:
        if error.errors()[0]["loc"] == ("comitia_export",):
            raise InputError(f"{path} has a later format than this Comitia knows. Upgrade Comitia.") from None
        raise InputError(f"{path} is not a whole export. Write it again with: comitia export RUN") from None


async def resumed(client: Client, export: Export, squad: Squad | None) -> RunReport:
    """Put an export into the client's store, resume it dry, and return the record of that."""
    await client.store.write(exports.put, client.store.artifacts, export)
    manifest = await client.store.read(runs.manifest, export.run.run_id)
    assert manifest is not None
    # Recorded replies cost nothing, so the least of budgets ends a replay where a budget ended its run.
    budget = Budget(tokens=1) if export.run.stop_reason == "budget_exceeded" else None
    run = await client.resume(
        export.run.run_id,
        squad=_on_recorded_models(squad or read_squad(manifest.squad), manifest),
        budget=budget,
        dry=True,
        task_queue=client.task_queue,
    )
    state = await _converse(run, export)
    if state.error and not state.squad:
        raise InputError(f"The run cannot be replayed: {state.error.message} Give replay() its squad.")
    await run.closed()
    return await run.report()


async def _converse(run: RunHandle[Any], export: Export) -> RunState:
    """Send the recorded messages again, as long as the replay listens, and return its last state."""
    unsent = list(export.sent)
    while (state := await run.wait()).is_open:
        # The record may still show it listening just after it has moved on.
        with suppress(RefusedError):
            if unsent:
                message = unsent.pop(0)
                answer = await run.say(message.text or None, end=not message.text)
                # An agent may have ended it, or else the person did.
                if message.ended and not answer.ended:
                    unsent.insert(0, SentMessage(text=""))
            elif export.run.status == "cancelled":
                await run.cancel()
            else:
                await run.say(end=True)
    return state


def _on_recorded_models(squad: Squad, manifest: Manifest) -> Squad:
    """A test has none of the settings that chose the run's models, and a call is known by its model."""
    settings = {"models": manifest.tiers | squad.models, "prices": manifest.prices | squad.prices}
    return squad.model_copy(update=settings)


def differences(export: Export, report: RunReport, requests: Sequence[Request]) -> list[str]:
    """Say how a replay went otherwise than its run. `requests` are those that reached the model."""
    # A list of a thousand items may differ in each of them in the same way.
    first_requests = {request.agent: request for request in reversed(requests)}
    found = [_new_request(export, request) for request in reversed(first_requests.values())]
    found += _of_tools(export, report)
    found += [
        f"{gate.path} asked a person something that the run did not: {_brief(gate.subject)}"
        for gate in report.approvals
        if gate.status == "skipped"
    ]
    return [*found, *_of_endings(export, report)]


def _new_request(export: Export, request: Request) -> str:
    said = f"'{request.agent}' was asked something at {request.step} that the run did not ask it."
    links = {row["hash"]: row for row in export.rows["messages"]}
    calls = [row for row in export.rows["calls"] if row["path"] == request.step and row["head"]]
    head, recorded = max(calls, key=lambda row: row["started_at"])["head"] if calls else None, list[Any]()
    while head in links:
        recorded.insert(0, links[head]["content"])
        head = links[head]["parent"]
    if not recorded:
        return said
    opening, *turns = recorded
    asked = [request.body.get("system"), request.body.get("tools")]
    asked += [message["content"] for message in request.body["messages"]]
    then = [opening.get("system"), opening.get("tools"), *turns][: len(asked)]
    return said + _diff(*("\n".join(_words(parts)) for parts in (then, asked)))


def _words(value: Any) -> Iterator[str]:
    """Yield what a model reads of some blocks or tools, without the marks and ids around it."""
    if isinstance(value, list):
        yield from (line for item in value for line in _words(item))
    elif isinstance(value, dict):
        for key in ("name", "description", "input_schema", "input", "text", "content"):
            yield from _words(
                to_json(value[key]) if key.startswith("input") and key in value else value.get(key)
            )
    elif isinstance(value, str):
        yield value


def _of_tools(export: Export, report: RunReport) -> Iterator[str]:
    def signature(call: ToolReport) -> str:
        return unordered_digest(call.tool, call.arguments)

    made = Counter(signature(call) for call in report.tool_calls)
    for call in report.tool_calls:
        if call.stand_in == "placeholder":
            yield f"{call.path} called '{call.tool}' as the run never did: {_brief(call.arguments)}"
    for call in export.tool_calls:
        made[signature(call)] -= 1
        if made[signature(call)] < 0:
            yield f"{call.path} no longer calls '{call.tool}' with {_brief(call.arguments)}"


def _of_endings(export: Export, report: RunReport) -> Iterator[str]:
    then, now = (
        f"{run.status} ({run.error.kind if run.error else run.stop_reason})"
        for run in (export.run, report.run)
    )
    if then != now:
        cause = f" {report.run.error.message}" if report.run.error else ""
        yield f"The run ended {then}, and the replay {now}.{cause}"
    elif export.result and report.result:
        if to_json(export.result.output) != to_json(report.result.output):
            outputs = (as_text(result.output) for result in (export.result, report.result))
            yield f"The output differs.{_diff(*outputs)}"
        saved = {file.name: file.sha256 for file in report.result.files}
        for file in export.result.files:
            # A resume lists the files of the runs before it, which it may not have saved itself.
            if saved.get(file.name, file.sha256 if export.run.parent_run_id else None) != file.sha256:
                yield f"The file '{file.name}' {'differs' if file.name in saved else 'is no longer saved'}."


def _diff(then: str, now: str) -> str:
    lines = list(difflib.unified_diff(then.splitlines(), now.splitlines(), n=0, lineterm=""))[2:]
    changed = [line[:_SHOWN_CHARACTERS] for line in lines if not line.startswith("@@")]
    return "".join(f"\n    {line}" for line in changed[:_SHOWN_LINES])


def _brief(value: Any) -> str:
    return as_text(value)[:_SHOWN_CHARACTERS]
