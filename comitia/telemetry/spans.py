"""A run's rows as one OpenTelemetry trace, in the GenAI conventions.

Spans are made from the store and not from live workers, so no crash, retry or continue-as-new can lose or
double one. Their ids come from position, so sending a trace again gives the same spans.
"""

import os
from collections.abc import Iterator
from datetime import datetime
from hashlib import sha256
from typing import Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags
from sqlalchemy import Connection

from comitia.protocol.messages import Block, StoredMessage, TextBlock, ToolResultBlock, ToolUseBlock
from comitia.protocol.payload import to_json
from comitia.protocol.public import Failure
from comitia.protocol.values import as_text
from comitia.store import content
from comitia.store.calls import ledger, tool_calls
from comitia.store.records import reading, runs
from comitia.store.records.runs import RunSummary

_CONTENT_CHARACTERS = 32_000
_ERROR_CHARACTERS = 1000
_SCOPE = InstrumentationScope("comitia")


def span_context(trace_id: str, *position: object) -> SpanContext:
    """Name the span at a position in a run, such as `("step", path)`."""
    span_id = int(sha256(to_json([trace_id, *position]).encode()).hexdigest()[:16], 16)
    return SpanContext(int(trace_id, 16), span_id, is_remote=True, trace_flags=TraceFlags(TraceFlags.SAMPLED))


def spans_of(db: Connection, run: RunSummary, *, with_content: bool) -> list[ReadableSpan]:
    """Return the spans of a run that has ended: its own, its steps', its model attempts' and its tools'."""
    trace = _Trace(db, run, with_content)
    return [trace.root(), *trace.steps(), *trace.attempts(), *trace.tools()]


class _Trace:
    def __init__(self, db: Connection, run: RunSummary, with_content: bool) -> None:
        self._db, self._run, self._with_content = db, run, with_content
        self._steps = {step.path: step for step in reading.step_reports(db, run)}
        self._resource = Resource.create({} if _is_service_named() else {"service.name": "comitia"})

    def root(self) -> ReadableSpan:
        run = self._run
        attributes = {
            "gen_ai.operation.name": "invoke_workflow",
            "gen_ai.workflow.name": run.squad,
            "langfuse.observation.type": "chain",
            "comitia.workflow_id": run.workflow_id,
            "comitia.parent_run_id": run.parent_run_id,
            "comitia.status": run.status,
            "comitia.stop_reason": run.stop_reason,
            "comitia.purpose": run.purpose,
        }
        if self._with_content and (manifest := runs.manifest(self._db, run.run_id)):
            result = reading.result(self._db, run)
            task = content.unpack(self._db, run.lineage, manifest.task)
            attributes["langfuse.observation.input"] = _clipped(task)
            attributes["langfuse.observation.output"] = _clipped(result and result.output)
        name = f"invoke_workflow {run.squad}"
        return self._span(name, ("run",), None, run.created_at, run.ended_at, attributes, run.error)

    def steps(self) -> Iterator[ReadableSpan]:
        for step in self._steps.values():
            is_agent = step.kind == "agent"
            attributes = {
                "gen_ai.operation.name": "invoke_agent" if is_agent else None,
                "gen_ai.agent.name": step.name if is_agent else None,
                "gen_ai.provider.name": "anthropic" if is_agent else None,
                "langfuse.observation.type": "agent" if is_agent else "span",
                "langfuse.observation.output": _clipped(step.output) if self._with_content else None,
                "comitia.path": step.path,
                "comitia.kind": step.kind,
                "comitia.status": step.status,
                "comitia.stop_reason": step.stop_reason,
                "comitia.reused": step.reused,
            }
            name = f"invoke_agent {step.name}" if is_agent else step.name
            times = step.started_at, step.ended_at
            yield self._span(name, ("step", step.path), step.parent or "", *times, attributes, step.error)

    def attempts(self) -> Iterator[ReadableSpan]:
        for entry in ledger.entries(self._db, self._run.run_id):
            usage = entry.usage
            written = usage.cache_write_tokens + usage.cache_write_1h_tokens
            # The conventions count cached tokens as input; Langfuse adds its kinds up.
            kinds = {
                "input": usage.input_tokens,
                "output": usage.output_tokens,
                "cache_read_input_tokens": usage.cache_read_tokens,
                "cache_creation_input_tokens": written,
            }
            attributes = {
                "gen_ai.operation.name": "chat",
                "gen_ai.provider.name": "anthropic",
                "gen_ai.request.model": entry.model,
                "gen_ai.agent.name": entry.agent,
                "gen_ai.usage.input_tokens": usage.prompt_tokens,
                "gen_ai.usage.output_tokens": usage.output_tokens,
                "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
                "gen_ai.usage.cache_creation.input_tokens": written,
                "langfuse.observation.type": "generation",
                "langfuse.observation.usage_details": to_json(kinds),
                "comitia.path": entry.path,
                "comitia.attempt": entry.attempt,
                "comitia.estimated": entry.estimated,
                "comitia.usd": usage.usd,
            }
            if usage.usd is not None:
                attributes["langfuse.observation.cost_details"] = to_json({"total": usage.usd})
            if entry.head:
                attributes |= self._reply(entry.call_id, entry.head)
            error = {
                "failed": Failure(kind="AttemptFailed", message=entry.error or ""),
                "sent": Failure(kind="NeverReported", message="Its worker stopped before the reply came."),
            }.get(entry.state)
            position = ("call", entry.call_id, entry.attempt)
            times = entry.started_at, entry.ended_at or entry.started_at
            yield self._span(f"chat {entry.model}", position, entry.path, *times, attributes, error)

    def _reply(self, call_id: str, head: str) -> dict[str, Any]:
        db, lineage = self._db, self._run.lineage
        recorded = ledger.find_reply(db, self._run.ref, call_id)
        reason = recorded.stop_reason if recorded else None
        attributes: dict[str, Any] = {"gen_ai.response.finish_reasons": reason and [reason]}
        if self._with_content:
            reply = content.message(db, lineage, head)
            # Only the turn that is new: whole transcripts would grow with the square of their length.
            asked = content.message(db, lineage, reply.parent or head)
            attributes["gen_ai.input.messages"] = to_json([_message(asked)])
            attributes["gen_ai.output.messages"] = to_json([{**_message(reply), "finish_reason": reason}])
            before = content.message(db, lineage, asked.parent) if asked.parent else None
            if before and before.role == "system":
                attributes["gen_ai.system_instructions"] = to_json(_message(before)["parts"])
        return attributes

    def tools(self) -> Iterator[ReadableSpan]:
        db, lineage = self._db, self._run.lineage
        for call in tool_calls.of_run(db, self._run.run_id):
            attributes = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": call.tool,
                "gen_ai.tool.type": "function",
                "gen_ai.tool.call.id": call.idempotency_key,
                "langfuse.observation.type": "tool",
                "comitia.path": call.path,
                "comitia.attempt": call.attempts,
            }
            given = None
            if self._with_content:
                given = _clipped(content.unpack(db, lineage, call.result.value)) if call.result else None
                attributes["gen_ai.tool.call.arguments"] = _clipped(
                    content.unpack(db, lineage, call.arguments)
                )
                attributes["gen_ai.tool.call.result"] = given
            has_failed = call.result is None or call.result.status != "done"
            error = Failure(kind="ToolFailed", message=given or "") if has_failed else None
            position, times = ("tool", call.idempotency_key), (call.started_at, call.ended_at)
            yield self._span(f"execute_tool {call.tool}", position, call.path, *times, attributes, error)

    def _span(
        self,
        name: str,
        position: tuple[object, ...],
        under: str | None,
        start: datetime,
        end: datetime | None,
        attributes: dict[str, Any],
        error: Failure | None,
    ) -> ReadableSpan:
        run = self._run
        # Langfuse filters by these on every span, not only on the root.
        attributes |= {
            "comitia.run_id": run.run_id,
            "comitia.rehearsal": run.rehearsal,
            "langfuse.trace.name": run.squad,
            "langfuse.trace.tags": ["rehearsal" if run.rehearsal else run.purpose],
            "session.id": run.lineage,
            "error.type": error and error.kind,
        }
        # An error's message can quote a prompt or a tool's arguments.
        described = error and ((self._with_content and error.message[:_ERROR_CHARACTERS]) or error.kind)
        return ReadableSpan(
            name,
            span_context(run.trace_id, *position),
            None if under is None else span_context(run.trace_id, *self._nearest_step(under)),
            self._resource,
            {key: value for key, value in attributes.items() if value is not None},
            kind=SpanKind.CLIENT if position[0] == "call" else SpanKind.INTERNAL,
            status=Status(StatusCode.ERROR, described) if described else Status(),
            start_time=_nanoseconds(start),
            end_time=_nanoseconds(max(start, end or run.ended_at or start)),
            instrumentation_scope=_SCOPE,
        )

    def _nearest_step(self, path: str) -> tuple[str, ...]:
        while path and path not in self._steps:
            path = path.rpartition("/")[0]
        return ("step", path) if path else ("run",)


def _is_service_named() -> bool:
    return bool(os.getenv("OTEL_SERVICE_NAME")) or "service.name=" in os.getenv(
        "OTEL_RESOURCE_ATTRIBUTES", ""
    )


def _nanoseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1_000_000) * 1000


def _clipped(data: Any) -> str | None:
    if data is None:
        return None
    text = as_text(data)
    return text if len(text) <= _CONTENT_CHARACTERS else f"{text[:_CONTENT_CHARACTERS]}…"


def _message(message: StoredMessage) -> dict[str, Any]:
    return {"role": message.role, "parts": [_part(block) for block in message.blocks]}


def _part(block: Block) -> dict[str, Any]:
    match block:
        case TextBlock():
            return {"type": "text", "content": _clipped(block.text)}
        case ToolUseBlock(is_server=False):
            return {
                "type": "tool_call",
                "id": block.id,
                "name": block.name,
                "arguments": _clipped(block.input),
            }
        case ToolResultBlock(is_server=False):
            return {
                "type": "tool_call_response",
                "id": block.tool_use_id,
                "response": _clipped(block.content),
            }
    return {"type": block.type}
