"""Runs a squad as a child of an application's own workflow."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Generic, TypedDict, TypeVar, Unpack, overload

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python
from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ActivityError, ChildWorkflowError

from comitia.protocol.failures import Fault, fault
from comitia.protocol.operations import READ_OUTPUT, READ_USAGE, OutputQuery
from comitia.protocol.outputs import is_reference, load_output
from comitia.protocol.payload import repaired
from comitia.protocol.priority import temporal_priority
from comitia.protocol.public import (
    Action,
    Decision,
    Pause,
    PersonsAnswer,
    Result,
    RunInput,
    Steer,
    StoredFile,
)
from comitia.protocol.records import RunRef
from comitia.protocol.summary import plain_summary
from comitia.protocol.usage import RunUsage
from comitia.protocol.wire import decode, encode
from comitia.squad.base import problems_of
from comitia.squad.budget import Budget
from comitia.squad.squad import Squad
from comitia.workflows.engine.runtime import ActivityPolicy

T = TypeVar("T")
Sent = TypeVar("Sent", bound=BaseModel)

# A parent learns of its child's end even if no worker is left to say what that spent.
_USAGE_PATIENCE = timedelta(minutes=1)


class ChildOptions(TypedDict, total=False):
    """What a child run may be given besides its squad and task.

    Attributes:
        files: Files already in the store, such as an earlier result's.
        id: The child's workflow id; by default the squad's name and a random suffix.
        task_queue: By default the parent's.
        whole: Fetch an output over 64 KB, which is the default. Otherwise it is `{ref, bytes, preview}`.
        priority: By default the squad's, or else the parent's. So is the fairness key that `fair_by` names.
    """

    input: Any
    files: Sequence[StoredFile]
    context: Mapping[str, Any]
    budget: Budget | None
    model: str | None
    rehearse: bool
    id: str | None
    task_queue: str | None
    whole: bool
    priority: int | None
    fair_by: str | None


class ChildRunError(ChildWorkflowError):
    """A child run failed or was cancelled. It is Temporal's own error, with what the run spent.

    Attributes:
        usage: From the ledger, or None if no worker could read that within a minute.
    """

    def __init__(self, error: ChildWorkflowError, usage: RunUsage | None) -> None:
        facts = ("namespace", "workflow_id", "run_id", "workflow_type", "retry_state")
        events = ("initiated_event_id", "started_event_id")
        super().__init__(error.message, **{name: getattr(error, name) for name in (*facts, *events)})
        self.usage = usage


@dataclass(frozen=True)
class ChildRun(Generic[T]):
    """A run that this workflow started.

    Attributes:
        handle: Temporal's own, to cancel or signal it.
    """

    handle: "workflow.ChildWorkflowHandle[Any, Any]"
    _task_queue: str | None
    _output: Any
    _whole: bool

    @property
    def run_id(self) -> str:
        """The id by which Comitia's client and commands know the run."""
        return str(self.handle.first_execution_run_id)

    async def decide(self, action: Action, id: str, *, by: str, **details: Any) -> None:
        """Signal a decision on a gate, with `comment`, `edit` or `budget` if need be."""
        await self.handle.signal(action, encode(_checked(Decision, action=action, id=id, by=by, **details)))

    async def answer(self, id: str, answer: Any, *, by: str) -> None:
        """Signal the answer to a question."""
        await self.handle.signal("answer", encode(_checked(PersonsAnswer, id=id, by=by, answer=answer)))

    async def steer(self, text: str, *, by: str, step: str | None = None) -> None:
        """Signal a note for its agents, or for those under a step."""
        await self.handle.signal("steer", encode(_checked(Steer, text=text, by=by, step=step)))

    async def pause(self, *, by: str) -> None:
        """Signal it to start nothing more."""
        await self.handle.signal("pause", encode(_checked(Pause, by=by)))

    async def unpause(self, *, by: str) -> None:
        """Signal it to go on."""
        await self.handle.signal("unpause", encode(_checked(Pause, by=by)))

    async def result(self) -> Result[T]:
        """Wait for the run to end. Only an `ok` result is typed.

        Raises:
            ChildRunError: It was cancelled, or it failed; then the cause's `type` is a `Fault`.
        """
        try:
            result: Result[Any] = decode(Result, await self.handle)
        except ChildWorkflowError as error:
            usage = await self._usage() if workflow.patched("children-report-usage") else None
            raise ChildRunError(error, usage) from error.cause
        # An output that only looks like a reference comes back from the store as itself.
        if is_reference(result.output):
            if not self._whole:
                return result
            result.output = await self._fetch_output()
        if self._output is not None and result.ok:
            try:
                load_output(result, self._output)
            except ValueError as error:
                raise fault(Fault.INVALID_OUTPUT, str(error)) from None
        return result

    async def _usage(self) -> RunUsage | None:
        try:
            raw = await workflow.execute_activity(
                READ_USAGE.name,
                encode(OutputQuery(run=RunRef(run_id=self.run_id))),
                result_type=RawValue,
                task_queue=self._task_queue,
                schedule_to_close_timeout=_USAGE_PATIENCE,
                retry_policy=ActivityPolicy().retries,
            )
        except ActivityError:
            return None
        return decode(READ_USAGE.response, raw)

    async def _fetch_output(self) -> Any:
        text = ""
        while True:
            raw = await workflow.execute_activity(
                READ_OUTPUT.name,
                encode(OutputQuery(run=RunRef(run_id=self.run_id), start=len(text))),
                result_type=RawValue,
                task_queue=self._task_queue,
                start_to_close_timeout=timedelta(seconds=ActivityPolicy().timeout),
                retry_policy=ActivityPolicy().retries,
            )
            piece = decode(READ_OUTPUT.response, raw)
            text += piece.text
            if len(text) >= piece.total:
                return json.loads(text)


def _checked(kind: type[Sent], **fields: Any) -> Sent:
    # Any other error would fail only the workflow task, and leave the parent stuck.
    try:
        return kind.model_validate(repaired(to_jsonable_python(repaired(fields), by_alias=False)))
    except ValidationError as error:
        raise fault(Fault.BAD_INPUT, " ".join(map(str, problems_of(error)))) from None
    except ValueError as error:
        raise fault(Fault.BAD_INPUT, f"{error}. Give plain data or a pydantic model.") from None


@overload
async def start_squad(
    squad: Squad | str, task: str, *, output: type[T], **options: Unpack[ChildOptions]
) -> ChildRun[T]: ...
@overload
async def start_squad(squad: Squad | str, task: str, **options: Unpack[ChildOptions]) -> ChildRun[Any]: ...
async def start_squad(
    squad: Squad | str, task: str, *, output: Any = None, **options: Unpack[ChildOptions]
) -> ChildRun[Any]:
    """From a workflow, start a squad as its child. If the parent closes first, the run is cancelled.

    Args:
        squad: A name that the worker serves, or a definition.
        output: The type of the result's output.
    """
    name = squad.name if isinstance(squad, Squad) else squad
    fields = {key: value for key, value in options.items() if key not in ("id", "task_queue", "whole")}
    if budget := options.get("budget"):
        fields["budget"] = budget.model_dump(exclude_unset=True)
    request = _checked(
        RunInput, squad=squad.to_data() if isinstance(squad, Squad) else squad, task=task, **fields
    )
    handle = await workflow.start_child_workflow(
        "Squad",
        encode(request),
        id=options.get("id") or f"{name}-{workflow.uuid4().hex[:12]}",
        task_queue=options.get("task_queue"),
        result_type=RawValue,
        # Terminating it would leave calls in flight unsettled and its rows open.
        parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
        static_summary=plain_summary(f"{name}: {request.task}"),
        priority=temporal_priority(request.priority, request.fair_by, request.context),
    )
    return ChildRun(handle, options.get("task_queue"), output, options.get("whole", True))


@overload
async def run_squad(
    squad: Squad | str, task: str, *, output: type[T], **options: Unpack[ChildOptions]
) -> Result[T]: ...
@overload
async def run_squad(squad: Squad | str, task: str, **options: Unpack[ChildOptions]) -> Result[Any]: ...
async def run_squad(
    squad: Squad | str, task: str, *, output: Any = None, **options: Unpack[ChildOptions]
) -> Result[Any]:
    """From a workflow, run a squad as its child and return the result. The options are `start_squad`'s."""
    return await (await start_squad(squad, task, output=output, **options)).result()
