"""Calls a model from a process with no workflow, through the same activity code and ledger as any run."""

import asyncio
import uuid
from collections.abc import Mapping
from contextlib import closing
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from temporalio.exceptions import ApplicationError

from comitia.activities.model.call import call_model
from comitia.activities.services import Services, log
from comitia.claude.endpoints import Endpoints
from comitia.claude.prices import price_of
from comitia.errors import ComitiaError, UnavailableError
from comitia.protocol.calls import LimitMet, ModelCall, OutageReport, Part, Prompt, Setup
from comitia.protocol.failures import Fault
from comitia.protocol.lifecycle import OpenRequest
from comitia.protocol.manifest import Manifest
from comitia.protocol.payload import repaired
from comitia.protocol.public import Failure, RunInput, Status
from comitia.protocol.records import Outcome, RunRef
from comitia.protocol.usage import Usage
from comitia.protocol.values import Value
from comitia.settings import Settings
from comitia.squad.budget import Budget
from comitia.store.calls import ledger
from comitia.store.database import Store
from comitia.store.records import recording

_INSTRUCTIONS = "Do what the message asks."
_MAX_TOKENS = 4096
_ATTEMPTS = 3
_LONGEST_WAIT_SECONDS = 60


class LimitReachedError(ComitiaError):
    """A limit across runs has no room for a call that belongs to no workflow."""

    def __init__(self, limit: str) -> None:
        super().__init__(
            f"The limit '{limit}' has no room for another call. Raise it with `comitia limit set`, or "
            "wait for its next period. The same command then goes on from here."
        )
        self.limit = limit


class DirectModel:
    """The fast tier as a function from a prompt to text. Use it in a `with` block.

    Its calls are recorded as one run with the purpose `memory`, which opens at the first call.

    Args:
        context: The run's, which says whose limits it is charged to.

    Attributes:
        usage: What the ledger holds for the run, once the block has ended.
    """

    def __init__(self, name: str, context: Mapping[str, Any] | None = None) -> None:
        self.usage = Usage()
        self._context = dict(context or {})
        self._name = name
        self._run = RunRef(run_id=str(uuid.uuid4()))
        self._settings = Settings.load()
        self._endpoints = Endpoints(self._settings)
        self._services: Services | None = None
        self._runner = asyncio.Runner()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._services is None:
            return
        with self._runner, closing(self._services.store) as store:
            self._runner.run(self._services.cleanup.aclose())
            with store.writing() as db:
                status, failure, outcome = _ending(error)
                recording.close_abandoned(db, self._run, status, failure, datetime.now(UTC), outcome)
                self.usage = ledger.lineage_usage(db, self._run.lineage, None)

    def __call__(self, prompt: str) -> str:
        self._services = self._services or self._open_run()
        model = self._settings.model or self._settings.tiers["fast"]
        call = ModelCall(
            run=self._run,
            id=uuid.uuid4().hex,
            path=self._name,
            agent=self._name,
            model=model,
            price=price_of(model, self._settings.prices),
            setup=Setup(prompt=Value(data=Prompt(instructions=_INSTRUCTIONS).compact())),
            parts=[Part(value=Value(data=repaired(prompt)))],
            max_tokens=_MAX_TOKENS,
            cache=False,
            attempt_limit=_ATTEMPTS,
            checks_bound=True,
            outage_wait=self._settings.outage_wait,
        )
        return self._runner.run(_reply_text(self._services, call))

    def _open_run(self) -> Services:
        name, run, store = self._name, self._run, Store(self._settings)
        manifest = Manifest(
            run=run,
            squad={"name": name, "agents": {name: {"instructions": _INSTRUCTIONS}}, "flow": name},
            task=Value(data=name),
            budget=Budget(),
            context=self._context,
            purpose="memory",
            tiers=self._settings.tiers,
        )
        opening = OpenRequest(
            run_id=run.run_id,
            workflow_id=run.run_id,
            task_queue=name,
            at=datetime.now(UTC),
            request=RunInput(squad=name, task=name),
        )
        with store.writing() as db:
            # It names no Temporal server, so no client takes it for a run whose workflow was lost.
            recording.open_run(db, opening, manifest, name, recording.Holder(run.run_id, []))
        return Services(self._settings, store, endpoints=self._endpoints)


def _ending(error: BaseException | None) -> tuple[Status, Failure | None, Outcome | None]:
    if isinstance(error, LimitReachedError):
        return "completed", None, Outcome(ok=False, stop_reason="budget_exceeded", limit=error.limit)
    if isinstance(error, Exception):
        return "failed", Failure(kind=Fault.MODEL_UNAVAILABLE, message=str(error)), None
    return ("cancelled", None, None) if error else ("completed", None, Outcome())


async def _wait_for_room(call: ModelCall, met: LimitMet) -> None:
    """Wait at a crowded limit. At one that is short, stop: a reply that was cut would be of no use."""
    if met.crowded is None:
        raise LimitReachedError(min(met.left))
    call.limited_since = call.limited_since or datetime.now(UTC)
    await asyncio.sleep(met.wait)


async def _pause(call: ModelCall, outage: OutageReport) -> None:
    now = datetime.now(UTC)
    if call.waiting_since is None:
        call.waiting_since = now
        log.warning("Waiting up to %.0f seconds for %s, which is unavailable", call.outage_wait, call.model)
    left = call.outage_wait - (now - call.waiting_since).total_seconds()
    if left <= 0:
        raise UnavailableError(outage.gave_up(call.outage_wait))
    await asyncio.sleep(min(outage.wait, left))


async def _reply_text(services: Services, call: ModelCall) -> str:
    """Do a workflow's part in a call: reserve what the activity asks for, and retry what may be retried."""
    reply = None
    while reply is None:
        try:
            spend = await call_model.function(services, call)
        except ApplicationError as error:
            if error.non_retryable:
                raise UnavailableError(error.message) from None
            wait = error.next_retry_delay or timedelta(seconds=1)
            await asyncio.sleep(min(wait.total_seconds(), _LONGEST_WAIT_SECONDS))
        else:
            reply, call.attempts = spend.reply, spend.attempts
            call.input_bound = spend.bound.tokens if spend.bound else call.input_bound
            if spend.outage:
                await _pause(call, spend.outage)
            elif spend.limit:
                await _wait_for_room(call, spend.limit)
    if reply.stop_reason not in ("end_turn", "stop_sequence"):
        raise UnavailableError(f"{call.model} did not finish its reply ({reply.stop_reason}). Try again.")
    return await services.unpack(call.run, reply.output) or ""
