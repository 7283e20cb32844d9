"""One execution of a tool: it is noted before it starts, and whatever it gives is recorded."""

import asyncio
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection
from temporalio.exceptions import ApplicationError

from comitia.activities.services import Services, log
from comitia.activities.shielding import GRACE_SECONDS, shielded
from comitia.activities.tools.guarded_results import ResultGuards
from comitia.activities.tools.returned import Returned
from comitia.errors import InputError
from comitia.protocol.calls import ToolRequest, ToolResult, outcome_unknown
from comitia.protocol.payload import repaired
from comitia.protocol.values import INLINE_TOOL_BYTES, Value
from comitia.squad.guards.guard import without_its_text
from comitia.squad.tools.tool import Tool, ToolContext, ToolError
from comitia.store import content, ownership
from comitia.store.calls import tool_calls
from comitia.store.calls.tool_calls import ToolCallRecord


def error_result(message: str, **facts: Any) -> ToolResult:
    """Make the result of a call that did not work."""
    return ToolResult(**{"status": "error", **facts}, value=Value(data=repaired(message)[:INLINE_TOOL_BYTES]))


@dataclass
class Execution:
    """Runs a tool whose arguments are bound and whose gate is passed.

    Attributes:
        call: Its key is the idempotency key.
        shown: The arguments as the record keeps them.
        values: The arguments as the function takes them.
        earlier: What the store held under the key when this attempt began.
    """

    services: Services
    tool: Tool[..., Any]
    call: ToolRequest
    shown: dict[str, Any]
    values: dict[str, Any]
    context: ToolContext
    earlier: ToolCallRecord | None

    @property
    def _attempt(self) -> int:
        is_ours = self.earlier is not None and self.earlier.run_id == self.call.run.run_id
        return 1 + (self.earlier.attempts if self.earlier and is_ours else 0)

    @property
    def _guards(self) -> ResultGuards:
        return ResultGuards(self.services, self.tool, self.call)

    async def result(self) -> ToolResult:
        """Run the tool within its timeout, and return its result once that is recorded."""
        if not await self._take_thread():
            return error_result(
                f"'{self.tool.name}' was not run, because tools that passed their timeouts still hold every "
                "thread. Restart the worker, and make those tools end by themselves.",
                did_nothing=True,
            )
        try:
            await self._begin()
        except BaseException:
            self._give_thread_back()
            raise
        acting = self.services.in_background(self._act())
        recording = self.services.in_background(self._record(acting))
        await self._supervise(acting, recording)
        if acting.done() and not acting.cancelled():
            # It has acted, so not even a cancellation may lose the result.
            return await shielded(recording)
        if self.tool.idempotent:
            raise ApplicationError(f"It took longer than {self.tool.timeout}. Raise its timeout.")
        return ToolResult(status="unknown", value=Value(data=outcome_unknown(self.tool.name)), is_new=True)

    async def _take_thread(self) -> bool:
        """Wait here, where a cancellation still stops the call. In a pool's queue it would not."""
        if self.tool.is_async:
            return True
        try:
            await asyncio.wait_for(self.services.free_threads.acquire(), self.tool.timeout.total_seconds())
        except TimeoutError:
            return False
        return True

    def _give_thread_back(self) -> None:
        if not self.tool.is_async:
            self.services.free_threads.release()

    async def _begin(self) -> None:
        def begin(db: Connection) -> bool:
            shown = content.pack(db, self.call.run, self.shown)
            return tool_calls.begin(db, self.call, shown, self._attempt, self.earlier)

        if not await self.services.write_patiently(begin):
            raise ApplicationError("An attempt that was taken for dead has begun this call.")

    async def _supervise(self, acting: "asyncio.Task[Any]", recording: "asyncio.Task[ToolResult]") -> None:
        try:
            await asyncio.wait([acting], timeout=self.tool.timeout.total_seconds())
        except asyncio.CancelledError:
            await asyncio.wait([recording], timeout=GRACE_SECONDS)
            if not recording.done():
                raise
        finally:
            # A thread cannot be stopped, so it is left to record its result for a resume.
            if self.tool.is_async:
                acting.cancel()
            if not acting.done():
                # Otherwise a next history would wait for this call as for one whose worker has died.
                await self.services.write_patiently(tool_calls.stop_waiting, self.call.key)

    async def _act(self) -> tuple[Any, BaseException | None]:
        try:
            return await self.tool.run(self.values, self.context), None
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            return None, error
        finally:
            self._give_thread_back()

    async def _record(self, acting: "asyncio.Task[tuple[Any, BaseException | None]]") -> ToolResult:
        returned, error = await acting
        key, recordings = self.call.key, self.services.tool_recordings
        recordings[key] = asyncio.Event()
        try:
            return await (self._record_error(error) if error else self._record_return(returned))
        finally:
            recordings.pop(key).set()

    async def _record_error(self, error: BaseException) -> ToolResult:
        tool, call, is_declined = self.tool, self.call, isinstance(error, ToolError)
        if not is_declined and call.guards:
            log.warning("The tool %s failed at %s with %s", tool.name, call.path, without_its_text(error))
        else:
            log.warning(
                "The tool %s failed at %s", tool.name, call.path, exc_info=None if is_declined else error
            )
        said, guard_error = await self._guards.error(str(error))
        raised = f"{type(error).__name__}: {said}"
        state: tool_calls.CallState = "failed"
        if is_declined:
            result = error_result(said, did_nothing=True)
        elif tool.idempotent:
            result = error_result(raised)
        else:
            state, result = "started", error_result(outcome_unknown(tool.name, raised), status="unknown")
        result.withheld = "failed" if guard_error else None
        is_last = self._attempt >= tool.attempts or is_declined or guard_error is not None
        # An agent's later turns follow from the error, so a resume must see the same one.
        state = "finished" if is_last and call.for_agent else state
        await self.services.write_patiently(tool_calls.end, call.key, state, result)
        if not is_last:
            raise ApplicationError(result.value.data) from None
        return result.model_copy(update={"is_new": True})

    async def _record_return(self, value: Any) -> ToolResult:
        services, call = self.services, self.call

        def record(db: Connection, passed: Returned | ToolResult) -> ToolResult:
            result = passed.result(db, call, self.shown) if isinstance(passed, Returned) else passed
            if not tool_calls.end(db, call.key, "finished", result):
                ownership.require_stored(db, call.run)
            return result

        log.info("The tool %s finished at %s", self.tool.name, call.path)
        try:
            # Before the transaction, because this runs the user's serializers and any nested generator.
            returned = await asyncio.to_thread(Returned.of, value, call, self.context.saved)
            if isinstance(passed := await self._guards.passed(returned), Returned):
                await passed.keep_files(services, call)
            return await services.write_patiently(record, passed)
        except (ValueError, RecursionError, InputError) as error:
            # It has acted, so it is finished all the same and is never run again.
            remedy = "Return JSON, a pydantic model or a File."
            why, _ = await self._guards.error(str(error))
            result = error_result(f"'{self.tool.name}' ran, but its result cannot be kept: {why} {remedy}")
            await services.write_patiently(tool_calls.end, call.key, "finished", result)
            return result
