"""Plays a dry resume beside a life's real runs."""

import asyncio
from contextlib import suppress

from comitia import Budget, ComitiaError
from tests.scenarios.log import DryEnd, DryStart, Stop, run_key

_LONGEST_SECONDS = 300


async def try_what_if(world, number, parent, report, path_of):
    """Resume a chapter's last run dry, and write down how that went."""
    life, what_if = world.life, world.life.chapters[number].what_if
    edition = min(number + 1, len(life.chapters) - 1) if what_if.is_edited else number
    redo, replaced = path_of(what_if.redo, report), path_of(what_if.replaced, report)
    steps = {step.path: step for step in report.steps}
    is_text = replaced and steps[replaced].status == "done" and isinstance(steps[replaced].output, str)
    is_text = is_text and steps[steps[replaced].parent or replaced].kind not in ("swarm", "chat")
    logged = len(world.log)
    try:
        run = await world.client.resume(
            parent.run_id,
            dry=True,
            squad=world.squad_in(edition),
            budget=Budget(**life.caps_in(number)),
            from_step=redo,
            outputs={replaced: "Set by hand." + life.temper.secret("output")} if is_text else None,
        )
    except ComitiaError:
        # An output that the guard stops is refused before any run starts.
        if any(isinstance(event, Stop) and not event.run for event in world.log[logged:]):
            return
        raise
    key = run_key(run.run_id)
    world.log.append(DryStart(run=key, chapter=number, redo=redo))
    with suppress(TimeoutError):
        async with asyncio.timeout(_LONGEST_SECONDS):
            while (await run.wait()).listening:
                # The record may still say so just after the conversation has ended.
                with suppress(ComitiaError):
                    await run.say(end=True)
    state = await run.recorded_state(reconcile=True)
    if state.is_open:
        with suppress(ComitiaError):
            await run.cancel(force=True)
    errors = [error for error in (state.error, *(step.error for step in state.steps)) if error]
    world.log.append(
        DryEnd(
            run=key, status=state.status, is_labelled=state.dry, errors={e.kind: e.message for e in errors}
        )
    )
