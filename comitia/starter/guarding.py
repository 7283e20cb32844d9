"""Guards text on the client, because whatever reaches Temporal stays in its history."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from comitia.errors import InputError
from comitia.protocol.comparing import Experiment
from comitia.protocol.guarding import noting, passed_outputs, passed_words
from comitia.protocol.guards import BLOCKED_TEXT, GuardPlan
from comitia.protocol.public import Guarded, GuardVerdict
from comitia.squad.guards.guard import Blocked, GuardError
from comitia.squad.loading.files import read_squad
from comitia.squad.squad import Squad
from comitia.starter.connection import Connection
from comitia.starter.first_request import first_request
from comitia.starter.uploads import Upload, read_uploads
from comitia.store import seals
from comitia.store.database import Store
from comitia.store.records import runs
from comitia.store.records.runs import RunSummary

Sent = TypeVar("Sent", bound=Guarded)


@dataclass(frozen=True)
class Given:
    """What a new run is given, and what the guards made of it if any has seen it."""

    task: str
    input: Any
    files: Iterable[Upload]
    verdict: GuardVerdict | None = None


async def guarded_start(
    connection: Connection, squad: Squad | str, given: Given, context: dict[str, Any]
) -> Given:
    """Return a new run's task, input and files as the guards that are at hand leave them."""
    local, name = connection.guards, squad if isinstance(squad, str) else squad.name
    if isinstance(squad, Squad):
        local.add(squad)
    if not (plan := local.plan(squad)).task:
        return given
    verdict, files = GuardVerdict(by=plan.task), await asyncio.to_thread(list, read_uploads(given.files))
    async with local.chain(name, plan.task, "input", "message", context=context) as on_task:
        rest = replace(on_task, links=[link for link in on_task.links if link[0].name in plan.input])
        with noting(verdict):
            task, data = await on_task.text(given.task), await rest.data(given.input)
            return Given(task, data, [await rest.file(*file) for file in files], verdict)
    return Given(BLOCKED_TEXT, None, [], verdict)


async def guarded_experiment(connection: Connection, experiment: Experiment) -> Experiment:
    """Return a comparison with its tasks as the guards that both squads have leave them.

    Raises:
        InputError: One of those guards blocks a task or fails on it.
    """
    if not (local := connection.guards):
        return experiment
    a, b = (read_squad(data) for data in experiment.squads.values())
    names, cases = [name for name in local.plan(a).input if name in local.plan(b).input], []
    for number, case in enumerate(experiment.cases, 1):
        async with local.chain(a.name, names, "input", context=case.context) as chain:
            try:
                passed = {"task": await chain.text(case.task), "input": await chain.data(case.input)}
            except (Blocked, GuardError) as error:
                raise InputError(
                    f"A guard of both squads stops task {number}, so remove it: {error}"
                ) from None
        cases.append(case.model_copy(update=passed))
    return experiment.model_copy(update={"cases": cases})


async def guarded_outputs(
    store: Store,
    connection: Connection,
    parent: RunSummary,
    squad: Squad | str | None,
    outputs: dict[str, Any],
) -> tuple[dict[str, Any], GuardVerdict | None]:
    """Return the outputs that a resume sets as the guards that are at hand leave them."""
    local = connection.guards
    if isinstance(squad, Squad):
        local.add(squad)
    if not (local and outputs):
        return outputs, None
    name, plan, context = await _facts_of(store, connection, parent.workflow_id, parent.run_id)
    if squad:
        name, plan = squad if isinstance(squad, str) else squad.name, local.plan(squad)
    async with local.chain(name, plan.set_outputs, "output", "input", context=context) as chain:
        return await passed_outputs(chain, outputs), GuardVerdict(by=chain.names) if chain else None


async def guarded_sent(
    store: Store, connection: Connection, workflow_id: str, run_id: str, sent: Sent
) -> Sent:
    """Return what is to be sent to a run as the guards that are at hand leave it, with their verdict."""
    if not (connection.guards and sent.words):
        return sent
    squad, plan, context = await _facts_of(store, connection, workflow_id, run_id)
    async with connection.guards.chain(
        squad, plan.messages, "message", context=context, run_id=run_id
    ) as chain:
        if not chain:
            return sent
        passed = await passed_words(chain, sent.words)
    verdict = await seals.sealed(store, passed.verdict, [run_id, passed.words])
    return sent.model_copy(update={**passed.words, "guarded": verdict})


async def _facts_of(
    store: Store, connection: Connection, workflow_id: str, run_id: str
) -> tuple[str, GuardPlan, dict[str, Any]]:
    """Return a run's squad, guards and context, even if no worker has opened it yet."""
    if manifest := await store.read(runs.manifest, run_id):
        return manifest.squad["name"], manifest.guards, manifest.context
    if (request := await first_request(connection, workflow_id, run_id)) is None:
        return "", GuardPlan(), {}
    given, context = request.squad, request.context
    if request.resume:
        parent = await store.read(runs.find, request.resume)
        earlier = await store.read(runs.manifest, parent.run_id)
        given, context = given or (earlier.squad if earlier else None), parent.context
    squad = read_squad(given) if isinstance(given, dict) else given or ""
    return squad if isinstance(squad, str) else squad.name, connection.guards.plan(squad), context
