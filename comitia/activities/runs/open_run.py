"""Opens a run: checks its untrusted request against what the worker serves, and fixes its manifest."""

import asyncio
from typing import Any

from sqlalchemy import Connection
from temporalio import activity

from comitia.activities.registration import current_run, history_id, implements, reconcile_run
from comitia.activities.runs.guarded_input import guard_inherited, guarded_request
from comitia.activities.runs.hooks import HOOK_RULES
from comitia.activities.runs.replacements import replace_outputs
from comitia.activities.runs.uploads import attachments
from comitia.activities.services import Services, log
from comitia.claude.prices import price_of
from comitia.errors import InputError, did_you_mean
from comitia.protocol.calls import Prompt
from comitia.protocol.failures import Fault, fault
from comitia.protocol.files import Attachment
from comitia.protocol.guards import GuardPlan
from comitia.protocol.lifecycle import OPEN_RUN, OpenRequest
from comitia.protocol.manifest import Manifest, Shape, ToolSpec, shape_key
from comitia.protocol.payload import repaired, to_json, unordered_digest
from comitia.protocol.public import MAX_CONTEXT_BYTES, WORKFLOW_TYPES, RunInput
from comitia.protocol.records import RunRef
from comitia.protocol.values import INLINE_TOOL_BYTES
from comitia.squad.agent import Agent
from comitia.squad.budget import DEFAULT_CAPS, Budget
from comitia.squad.checks.soundness import require_sound
from comitia.squad.loading.files import read_squad
from comitia.squad.models import US_FACTOR, Price
from comitia.squad.squad import Squad
from comitia.squad.tools.tool import api_name
from comitia.squad.tools.versions import code_version, version_of
from comitia.store import ownership
from comitia.store.calls import ledger
from comitia.store.records import chat, interventions, named_steps, reconciling, recording, runs
from comitia.store.records.runs import RunSummary
from comitia.store.reuse import sent_events

_DEFINITION_DIGITS = 12


@implements(OPEN_RUN)
async def open_run(services: Services, opening: OpenRequest) -> Manifest:
    """Write a new run and return its manifest. What can be refused is refused here, before any spending."""
    request = opening.request
    ref = RunRef(run_id=opening.run_id, store=services.store.id)
    current_run.set(ref)
    if opening.has_cron:
        raise InputError(
            "Temporal gives every firing of a cron workflow the same first run id, so they cannot each have "
            "a record and a budget. Use a schedule: `comitia schedule create`, or `temporal schedule create`."
        )
    parent = await services.store.read(_parent, request) if request.resume else None
    # Whoever starts a resume from Temporal's CLI has no client to notice that the last run was terminated.
    if (
        parent
        and not _forks(request, parent[0])
        and (rival := await services.store.read(ownership.open_run_of, parent[0].lineage))
    ):
        await reconcile_run(services, rival)
    squad = await asyncio.to_thread(_squad, services, request, parent and parent[1])
    _require_kind(squad, opening.kind)
    guards = GuardPlan.of(squad, services.code.guards)
    if parent:
        manifest = await services.store.read(_continued, ref, request, squad, *parent)
        manifest.guards = guards
        await guard_inherited(services, manifest, parent[1])
    else:
        request, blocked = await guarded_request(services, ref, request, guards)
        manifest = await _fresh(services, ref, request, squad, blocked)
        manifest.guards = guards
    if not manifest.budget.caps:
        manifest.budget = manifest.budget.model_copy(update=DEFAULT_CAPS)
    manifest.tiers = services.settings.tiers | squad.models
    manifest.model = request.model or manifest.model or services.settings.model
    manifest.priority = request.priority or manifest.priority or squad.priority
    manifest.fair_by = request.fair_by or manifest.fair_by or squad.fair_by or services.settings.fair_by
    manifest.prices = await _prices(services, squad, manifest)
    manifest.history_events = services.settings.history_events
    manifest.heartbeat_timeout = services.heartbeats.timeout
    manifest.outage_wait = manifest.mode.real_or(services.settings.outage_wait, in_rehearsal=0)
    manifest.is_paced = True
    manifest.keeps_messages = True
    manifest.searchable = services.is_searchable
    await _describe_code(services, squad, manifest)
    manifest.definition = _definition(squad, manifest)
    if parent and (request.outputs or request.outputs_file):
        await replace_outputs(services, request, manifest, parent[0].lineage)
    if request.files:
        manifest.files = await _uploads(services, request, squad, manifest)
    manifest.hooks = [hook for rule in HOOK_RULES if (hook := rule(services, squad, manifest))]
    if not services.server_marks:
        services.server_marks = await reconciling.server_marks(activity.client(), services.store.home)
    holder = recording.Holder(history_id(), services.server_marks)
    task = parent[0].task if parent else request.task or ""
    if parent and manifest.task != parent[1].task:
        task = await services.unpack(manifest.run, manifest.task)
    is_chat = manifest.mode.has_sender and any(node.takes_messages for node in squad.walk())
    write = chat.open_run if is_chat else recording.open_run
    manifest = await services.store.write(write, opening, manifest, task, holder)
    services.admitted_histories.append(holder.history_id)
    log.info("Run %s of %s opened", ref.run_id, squad.name)
    return manifest


def _squad(services: Services, request: RunInput, earlier: Manifest | None) -> Squad:
    given = earlier.squad if request.squad is None and earlier else request.squad
    if isinstance(given, str):
        if given not in services.squads:
            hint = did_you_mean(given[:80], services.squads)
            raise InputError(f"This worker serves no squad '{given[:80]}'. {hint}")
        return services.squads[given]
    # The worker's own squads were checked when it started.
    for served in services.squads.values():
        if given and served.name == given.get("name") and served.to_data() == given:
            return served
    squad = services.linked(read_squad(given))
    require_sound(squad, services.code)
    return squad


def _require_kind(squad: Squad, kind: str | None) -> None:
    root = squad.kind_of(squad.flow)
    if kind is not None and kind != root:
        fitting = " or ".join(name for name in (WORKFLOW_TYPES.get(root), "Squad") if name)
        raise InputError(
            f"The root of '{squad.name}' is a {root}, which the type {WORKFLOW_TYPES[kind]} does not run. "
            f"Start it as {fitting}."
        )


async def _fresh(
    services: Services, ref: RunRef, request: RunInput, squad: Squad, blocked: str | None
) -> Manifest:
    if len(to_json(request.context).encode()) > MAX_CONTEXT_BYTES:
        raise InputError(f"The context is over {MAX_CONTEXT_BYTES:,} bytes. Pass bulky data as the input.")
    data, context, as_given = request.input, request.context, {}
    if (squad.input is not None and not blocked) or (squad.input is None and squad.context is not None):
        as_given = {"input": unordered_digest(data), "context": unordered_digest(context)}
        data, context = await asyncio.to_thread(squad.admit, data, context, services.code)
    return Manifest(
        run=ref,
        as_given=as_given,
        blocked=blocked,
        squad=squad.to_data(),
        task=await services.pack(ref, request.task),
        input=await services.pack(ref, data),
        context=context,
        budget=squad.budget.overridden_by(request.budget),
        rehearse=request.rehearse,
        purpose=request.purpose,
        cuts_results=True,
        tiers={},
    )


async def _uploads(
    services: Services, request: RunInput, squad: Squad, manifest: Manifest
) -> list[Attachment]:
    prices = [manifest.prices.get(m) for agent in squad.agents.values() for m in _models_of(agent, manifest)]
    known = [price.context_window for price in prices if price]
    window = max(known) if known and all(prices) else None
    # A judge is given the files of the run that it judges, and makes do with the names of some.
    has_reader = request.purpose == "judging" or any(
        services.code.tools[n].uses_context for n in manifest.tools
    )
    given = (services.store.artifacts, request.files, window)
    return await asyncio.to_thread(attachments, *given, has_reader=has_reader, has_tools=bool(manifest.tools))


def _parent(db: Connection, request: RunInput) -> tuple[RunSummary, Manifest]:
    parent = runs.find(db, str(request.resume))
    if given := [
        name
        for name in ("task", "input", "input_file", "files", "context", "rehearse")
        if getattr(request, name)
    ]:
        raise InputError(f"A resume keeps its run's '{given[0]}'. Leave it out, or start a new run.")
    manifest = runs.manifest(db, parent.run_id)
    assert manifest is not None
    return parent, manifest


def _forks(request: RunInput, parent: RunSummary) -> bool:
    """Tell whether a resume begins a dry lineage. Any resume of a dry run stays in that run's own."""
    return request.dry and not parent.dry


def _continued(
    db: Connection, ref: RunRef, request: RunInput, squad: Squad, parent: RunSummary, earlier: Manifest
) -> Manifest:
    is_fork = _forks(request, parent)
    if is_fork and parent.is_open:
        raise InputError(f"Run {parent.run_id} is still open. Wait for it, or cancel it, before you resume.")
    ref.root_id = None if is_fork else parent.lineage
    ref.forked_from = parent.lineage if is_fork else earlier.run.forked_from
    was_edited = squad.budget != Budget.model_validate(earlier.squad.get("budget", {}))
    # Default caps apply only for want of any, so a cap given now replaces them.
    is_default = parent.budget.caps == DEFAULT_CAPS
    budget = squad.budget if was_edited or is_default else parent.budget
    salts, replaced = dict(earlier.salts), earlier.replaced
    if request.from_step:
        start = named_steps.find(db, parent.lineage, [request.from_step])[0].identity
        salts[start] = ref.run_id
        # A step is not done afresh while an output is set for it, for a step in it or for one around it.
        replaced = {
            at: output
            for at, output in replaced.items()
            if not (f"{at}/".startswith(f"{start}/") or start.startswith(f"{at}/"))
        }
    kept: dict[str, Any] = earlier.model_dump(
        include={"task", "input", "files", "context", "rehearse", "purpose", "model", "cuts_results"}
    )
    # A dry run's first notes are in the lineage that it was copied from.
    notes = {note.number: note for note in (*earlier.notes, *interventions.notes_of(db, parent.lineage))}
    if is_fork:
        kept["purpose"] = "what_if"
    for name in ("priority", "fair_by"):
        kept[name] = getattr(earlier, name) if getattr(squad, name) == earlier.squad.get(name) else None
    return Manifest(
        **kept,
        run=ref,
        squad=squad.to_data(),
        budget=budget.overridden_by(request.budget),
        usage=ledger.inherited_usage(db, ref.lineage),
        replaced=replaced,
        parent_run_id=parent.run_id,
        blocked=earlier.blocked,
        salts=salts,
        notes=[notes[number] for number in sorted(notes)],
        events=sent_events.so_far(db, parent.lineage),
        tiers={},
    )


def _models_of(agent: Agent, manifest: Manifest) -> list[str]:
    tiers = list(manifest.tiers.values()) if agent.tier == "auto" else [manifest.tiers[agent.tier]]
    fallback = [manifest.tiers.get(agent.fallback, agent.fallback)] if agent.fallback else []  # type: ignore[call-overload]
    return [manifest.model] if manifest.model else [*([agent.model] if agent.model else tiers), *fallback]


def _definition(squad: Squad, manifest: Manifest) -> str:
    """Hash all that a deploy can change. What one run was given, its budget included, is no part of it."""
    return unordered_digest(
        manifest.squad,
        {
            name: [manifest.prompts[name].fingerprint, _models_of(a, manifest)]
            for name, a in squad.agents.items()
        },
        {name: tool.version for name, tool in manifest.tools.items()},
        {name: shape.json_schema for name, shape in manifest.shapes.items()},
        manifest.flows,
        manifest.guard_versions,
    )[:_DEFINITION_DIGITS]


async def _prices(services: Services, squad: Squad, manifest: Manifest) -> dict[str, Price]:
    # The fast tier also summarises, and rewrites queries.
    users = {manifest.model or manifest.tiers["fast"]: manifest.budget.usd is not None}
    for agent in squad.agents.values():
        is_capped = manifest.budget.usd is not None or bool(agent.budget and agent.budget.usd is not None)
        users |= {model: is_capped or users.get(model, False) for model in _models_of(agent, manifest)}
    if not manifest.rehearse:
        services.endpoints.require_keys(
            [m for agent in squad.agents.values() for m in _models_of(agent, manifest)]
        )
    overrides = services.settings.prices | squad.prices
    prices = await asyncio.to_thread(lambda: {model: price_of(model, overrides) for model in users})
    unpriced = [model for model, price in prices.items() if price is None and users[model]]
    if not manifest.rehearse and (
        unpriced or (manifest.budget.usd is not None and manifest.usage.usd is None)
    ):
        model = unpriced[0] if unpriced else "an earlier run's model"
        raise fault(
            Fault.UNKNOWN_PRICE,
            f"The price of '{model}' is unknown, so a cap in dollars cannot hold. Give its dollars per "
            "million tokens with --price INPUT,OUTPUT, the squad's 'prices' or COMITIA_PRICES; "
            "or cap tokens instead.",
        )
    return {
        model: price.model_copy(update={"us_factor": price.us_factor or US_FACTOR})
        for model, price in prices.items()
        if price
    }


async def _describe_code(services: Services, squad: Squad, manifest: Manifest) -> None:
    """Fix what the run needs to know of the worker's tools and output models."""

    def members(names: Any) -> list[str]:
        return [member for name in names for member in services.toolset_members.get(name, [name])]

    def shape_of(output: str | dict[str, Any]) -> Shape:
        if isinstance(output, str):
            return Shape(json_schema=services.code.models[output].model_json_schema(), model=output)
        return Shape(json_schema=output)

    steps = {getattr(node, "name", "") for node in squad.walk() if squad.kind_of(node) == "tool"}
    for name in members(
        [*squad.tools_under(), *(name for agent in squad.agents.values() for name in agent.tools)]
    ):
        tool = services.code.tools[name]
        rules = {
            "idempotent": tool.idempotent,
            "attempts": tool.attempts,
            "timeout": tool.timeout.total_seconds(),
            "max_result_tokens": tool.max_result_tokens if manifest.cuts_results else None,
            "version": version_of(tool),
        }
        manifest.tools[name] = ToolSpec.model_validate({"name": name, **rules})
        if name in steps and tool.output_schema:
            manifest.shapes[f"tool:{name}"] = Shape(json_schema=tool.output_schema)
    manifest.guard_versions = {
        name: code_version(services.code.guards[name]) for name in manifest.guards.points
    }
    manifest.flows = {
        flow: services.code.flows[flow].version for node in squad.walk() if (flow := node.flow_name)
    }
    if squad.output is not None:
        manifest.shapes["squad"] = shape_of(squad.output)
    for node in squad.walk():
        if (output := node.declared_output()) is not None:
            manifest.shapes[shape_key(output)] = shape_of(output)
    for name, agent in squad.agents.items():
        tools = {api_name(member): services.code.tools[member] for member in members(agent.tools)}
        prompt = Prompt(
            instructions=agent.instructions,
            tools=[
                {"name": key, "description": t.description, "input_schema": t.input_schema}
                for key, t in tools.items()
            ],
            shape=None if agent.output is None else shape_of(agent.output),
        )
        manifest.prompts[name] = await services.pack(
            manifest.run, repaired(prompt.compact()), INLINE_TOOL_BYTES
        )
        if tools:
            manifest.agent_tools[name] = {key: tool.name for key, tool in tools.items()}
        if prompt.shape:
            manifest.shapes[f"agent:{name}"] = prompt.shape
