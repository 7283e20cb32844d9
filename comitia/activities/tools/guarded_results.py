"""Guards what a tool gives, between its end and its record."""

import asyncio
import base64
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection

from comitia.activities.guards import quarantine
from comitia.activities.guards.chains import chain_of, plan_of
from comitia.activities.services import Services
from comitia.activities.tools.returned import Returned
from comitia.protocol.calls import ToolRequest, ToolResult
from comitia.protocol.values import Value
from comitia.squad.guards.chain import GuardChain, words_of
from comitia.squad.guards.guard import Blocked, GuardError
from comitia.squad.tools.files import File
from comitia.squad.tools.tool import Tool
from comitia.store import content
from comitia.store.calls import tool_calls
from comitia.store.calls.tool_calls import ToolCallRecord

_DESCRIBING = ("name", "sha256", "bytes")


@dataclass(frozen=True)
class ResultGuards:
    """The guards of one call. The tool has acted by the time that they run, so none of these raises."""

    services: Services
    tool: Tool[..., Any]
    call: ToolRequest

    async def passed(self, returned: Returned, names: list[str] | None = None) -> Returned | ToolResult:
        """Return what the guards leave of a result, or the result that says why they leave nothing."""
        try:
            return await self._passed(await self._chain(names), returned)
        except Blocked as blocked:
            return ToolResult(status="error", value=Value(data=str(blocked)), withheld="blocked")
        except GuardError as error:
            await quarantine.keep(self.services, self.call.run, self.call.key, _as_json(returned))
            return ToolResult(status="error", value=Value(data=str(error)), withheld="failed")

    async def error(self, text: str) -> tuple[str, GuardError | None]:
        """Return an error's text as the guards leave it, and their own error if they fail on it."""
        try:
            return await (await self._chain()).text(text), None
        except Blocked as blocked:
            return str(blocked), None
        except GuardError as error:
            return f"Its error is withheld. {error}", error

    async def again(self, earlier: ToolCallRecord, result: ToolResult) -> ToolResult:
        """Have an earlier run's result pass the guards that failed on it, or that a resume has added."""
        services, call, has_failed = self.services, self.call, result.withheld == "failed"
        if (
            earlier.run_id == call.run.run_id
            or result.withheld == "blocked"
            or not (call.guards or has_failed)
        ):
            return result
        if has_failed:
            if not (kept := await quarantine.recover(services, call.run, call.key)):
                told = f"'{call.tool}' ran, but a guard failed on what it gave, and that is lost."
                return result.model_copy(update={"value": Value(data=told), "withheld": None})
            returned, names = _from_json(kept), call.guards
        else:
            had = (await plan_of(services, earlier.run_id)).points
            if not (names := [name for name in call.guards if name not in had]):
                return result
            returned = await self._as_returned(result)
        passed = await self.passed(returned, names)
        if passed == returned and not has_failed:
            return result
        if isinstance(passed, Returned):
            await passed.keep_files(services, call)

        def record(db: Connection) -> ToolResult:
            ruled = passed
            if isinstance(ruled, Returned):
                shown = content.unpack(db, call.run.lineage, earlier.arguments)
                ruled = ruled.result(
                    db, call if has_failed else call.model_copy(update={"edited": False}), shown
                )
                ruled.status, ruled.did_nothing = "done" if has_failed else result.status, result.did_nothing
            if has_failed and ruled.withheld != "failed":
                tool_calls.replace_result(db, call.key, ruled)
                quarantine.release(db, call.run, call.key)
            return ruled

        return await services.write_patiently(record)

    async def _as_returned(self, result: ToolResult) -> Returned:
        read = self.services.store.artifacts.get
        files = [File(file.name, await asyncio.to_thread(read, file)) for file in result.files]
        shown = {file.sha256 for file in (result.shown or result.value).files}
        held = [file for file in files if file.description["sha256"] in shown]
        data = await self.services.unpack(self.call.run, result.value)
        return Returned(data, None, held, [file for file in files if file not in held])

    async def _chain(self, names: list[str] | None = None) -> GuardChain:
        call, names = self.call, self.call.guards if names is None else names
        if call.for_agent:
            return await chain_of(self.services, call.run, names, "tool_result", source=call.tool)
        return await chain_of(self.services, call.run, names, "tool_result", "output", source=call.tool)

    async def _passed(self, chain: GuardChain, returned: Returned) -> Returned:
        if not chain:
            return returned
        copies = {f: File(*await chain.file(f.name, f.content)) for f in [*returned.files, *returned.saved]}
        data, spared = returned.data, words_of(self.tool.output_schema)
        if returned.files:
            data = _described_anew(
                data, [(old.description, copies[old].description) for old in returned.files]
            )
            spared |= {*_DESCRIBING, *(str(fact) for f in copies.values() for fact in f.description.values())}
        data, origin = await chain.data(data, spared), returned.origin
        # An origin gives the typed value back as it was, with the fields that its JSON leaves out.
        if origin and (data != returned.data or not await chain.leaves_alone(origin, spared)):
            origin = None
        files, saved = ([copies[file] for file in group] for group in (returned.files, returned.saved))
        return replace(returned, data=data, origin=origin, files=files, saved=saved)


def _described_anew(data: Any, pairs: list[tuple[Any, Any]]) -> Any:
    if isinstance(data, list):
        return [_described_anew(item, pairs) for item in data]
    if not isinstance(data, dict):
        return data
    new = next((new for old, new in pairs if old == data), None) if "sha256" in data else None
    return new or {key: _described_anew(item, pairs) for key, item in data.items()}


def _as_json(returned: Returned) -> dict[str, Any]:
    groups = (returned.files, returned.saved)
    files = [[[file.name, base64.b64encode(file.content).decode()] for file in group] for group in groups]
    return {"data": returned.data, "origin": returned.origin, "files": files}


def _from_json(kept: dict[str, Any]) -> Returned:
    files, saved = ([File(name, base64.b64decode(text)) for name, text in group] for group in kept["files"])
    return Returned(kept["data"], kept["origin"], files, saved)
