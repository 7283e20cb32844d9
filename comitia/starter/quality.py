"""Starts the judging of a run, and the comparison of two squads."""

import asyncio
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from temporalio.client import WorkflowFailureError, WorkflowHandle
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError

from comitia.errors import ComitiaError, InputError
from comitia.protocol import keys
from comitia.protocol.comparing import COMPARE_WORKFLOW, Case, ComparisonInput, ComparisonProgress, Experiment
from comitia.protocol.failures import Fault
from comitia.protocol.judging import EVALUATE_WORKFLOW, EvaluationInput
from comitia.protocol.payload import repaired, to_json
from comitia.protocol.scores import Evaluation
from comitia.protocol.wire import decode, encode
from comitia.quality.comparison import Comparison, read_comparison
from comitia.quality.experiments import cases_from
from comitia.squad.assessment import Judging
from comitia.squad.budget import Budget
from comitia.squad.models import Price
from comitia.squad.squad import Squad
from comitia.starter.client import Client
from comitia.starter.connection import explained
from comitia.starter.guarding import guarded_experiment


@contextmanager
def _faults_explained(doing: str) -> Iterator[None]:
    try:
        with explained(doing):
            yield
    except WorkflowFailureError as error:
        cause = error.cause
        if isinstance(cause, ApplicationError) and cause.type in (Fault.BAD_INPUT, Fault.UNKNOWN_PRICE):
            raise InputError(cause.message) from None
        raise ComitiaError(f"Could not {doing}: {cause}") from None


async def evaluate(
    client: Client, run: str, judging: Judging | None = None, *, prices: Mapping[str, Price] | None = None
) -> Evaluation:
    """Judge a finished run on the client's task queue, by default as its squad says.

    A judge that fails gives an evaluation with an `error` and no scores.

    Raises:
        InputError: The run is open, was a rehearsal, or has no output.
    """
    request = EvaluationInput(
        run_id=run, judging=judging, prices=dict(prices) if prices else None, store=client.store.id
    )
    temporal = await client.connection.get()
    with _faults_explained("judge the run"):
        raw = await temporal.execute_workflow(
            EVALUATE_WORKFLOW,
            encode(request),
            id=f"evaluate-{secrets.token_hex(6)}",
            task_queue=client.task_queue,
            result_type=RawValue,
        )
    return decode(Evaluation, raw)


def experiment_of(
    a: Squad,
    b: Squad,
    tasks: Sequence[Any],
    *,
    budget: Budget | None = None,
    judging: Judging | None = None,
    concurrency: int = 4,
) -> Experiment:
    """Describe a comparison.

    Args:
        tasks: Texts, mappings with a `task`, or `Case`s.
        budget: For both variants and the judge together.
        judging: By default A's, or else B's.
    """
    cases = (
        list(tasks) if tasks and all(isinstance(task, Case) for task in tasks) else cases_from(list(tasks))
    )
    return Experiment(
        squads={"A": a.to_data(), "B": b.to_data()},
        cases=cases,
        judging=judging or a.judging or b.judging or Judging(),
        budget=budget or Budget(),
        concurrency=concurrency,
    )


def _as_file(experiment: Experiment) -> str:
    return to_json(repaired(experiment.model_dump(exclude_defaults=True)))


def comparison_name(client: Client, experiment: Experiment) -> str:
    """Return the workflow id, which is the same whenever the same comparison is asked for."""
    return keys.comparison_id(client.store.id, _as_file(experiment))


@dataclass(frozen=True)
class ComparisonHandle:
    """A comparison that has started. Unless `is_new`, it was already under way."""

    id: str
    is_new: bool
    _client: Client
    _experiment: Experiment
    _workflow: WorkflowHandle[Any, Any]

    async def progress(self) -> ComparisonProgress:
        """Ask its worker how far it has come."""
        with explained("ask for the comparison's progress"):
            raw = await self._workflow.query(
                "progress", result_type=RawValue, rpc_timeout=timedelta(seconds=20)
            )
        return decode(ComparisonProgress, raw)

    async def result(self) -> Comparison:
        """Wait for its end, and return what it found."""
        with _faults_explained("finish the comparison"):
            progress = decode(ComparisonProgress, await self._workflow.result())
        return await self._client.store.read(read_comparison, self.id, self._experiment, progress)


async def start_comparison(client: Client, experiment: Experiment) -> ComparisonHandle:
    """Start a comparison on the client's task queue, or join the same one if it is still open."""
    name, experiment = (
        comparison_name(client, experiment),
        await guarded_experiment(client.connection, experiment),
    )
    file = await asyncio.to_thread(
        client.store.artifacts.put, "experiment.json", _as_file(experiment).encode()
    )
    request = ComparisonInput(experiment=file, store=client.store.id)
    temporal = await client.connection.get()
    with explained("start the comparison"):
        try:
            started = await temporal.start_workflow(
                COMPARE_WORKFLOW, encode(request), id=name, task_queue=client.task_queue, result_type=RawValue
            )
        except WorkflowAlreadyStartedError:
            joined = temporal.get_workflow_handle(name, result_type=RawValue)
            return ComparisonHandle(
                (await joined.describe()).raw_info.first_run_id, False, client, experiment, joined
            )
    return ComparisonHandle(str(started.result_run_id), True, client, experiment, started)
