"""Finds the guards that a request names, and gives each its context."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from comitia.activities.services import Services
from comitia.errors import did_you_mean
from comitia.protocol.failures import Fault, fault
from comitia.protocol.files import StoredFile
from comitia.protocol.guarding import PassedWords, passed_words
from comitia.protocol.guards import GuardPlan
from comitia.protocol.public import GuardVerdict
from comitia.protocol.records import RunRef
from comitia.squad.guards.chain import GuardChain
from comitia.squad.guards.guard import Guard, GuardContext, GuardPoint
from comitia.squad.tools.tool import tool_threads
from comitia.store import seals
from comitia.store.records import runs


def served_guards(services: Services, names: Sequence[str]) -> list[Guard]:
    """Return guards by name. Ask before paying or acting, since nothing may go on without them."""
    for name in names:
        if name not in services.code.guards:
            hint = did_you_mean(name, services.code.guards)
            raise fault(Fault.GUARD_FAILED, f"This worker does not serve the guard '{name}'. {hint}")
    return [services.code.guards[name] for name in names]


async def chain_of(
    services: Services,
    run: RunRef,
    names: Sequence[str],
    *points: GuardPoint,
    source: str = "",
    context: Mapping[str, Any] | None = None,
) -> GuardChain:
    """Chain those of some guards that stand at any of these points.

    Args:
        context: The run's, if it has no row yet.
    """
    guards = [guard for guard in served_guards(services, names) if set(points) & set(guard.on)]
    if context is None and any(guard.uses_context for guard in guards):
        row = await services.read_patiently(runs.get, run.run_id)
        context = row.context if row else None
    tool_threads.set(services.tool_threads)
    facts: dict[str, Any] = {"context": context or {}, "run_id": run.run_id, "source": source}
    return GuardChain(
        [
            (g, GuardContext(**facts, deps=services.deps_for_guard(g.name), point=g.first_of(points)))
            for g in guards
        ]
    )


async def guarded_words(
    services: Services, run: RunRef, names: Sequence[str], words: dict[str, Any], claimed: GuardVerdict | None
) -> PassedWords:
    """Pass what someone sent through those of the guards on `message` that their client has not run."""
    verdict = await seals.trusted(services.store, claimed, [run.run_id, words])
    if verdict.stops:
        return PassedWords(words=words, verdict=verdict)
    chain = await chain_of(services, run, [name for name in names if name not in verdict.by], "message")
    return await passed_words(chain, words)


async def plan_of(services: Services, run_id: str) -> GuardPlan:
    """Return the guards that an earlier run had. A resume may have added others."""
    manifest = await services.store.read(runs.manifest, run_id)
    return manifest.guards if manifest else GuardPlan()


async def guarded_file(services: Services, chain: GuardChain, file: StoredFile) -> tuple[StoredFile, bytes]:
    """Return a stored file and its content, or those of a copy if the guards change it."""
    content = await asyncio.to_thread(services.store.artifacts.get, file)
    name, passed = await chain.file(file.name, content)
    is_same = (name, passed) == (file.name, content)
    return file if is_same else await services.put_patiently(name, passed), passed
