"""A second run of a life's customer, which competes with the life's own runs for their limit."""

from contextlib import asynccontextmanager, suppress

from comitia import ComitiaError, Squad
from comitia.testing import Reply
from tests.scenarios.double import beside
from tests.scenarios.log import NeighboursCall
from tests.scenarios.toolbox import MODELS, PRICES

_SQUAD = {
    "agents": {"neighbour": {"instructions": "Be brief.", "max_tokens": 600}},
    "flow": {"each": {"node": "neighbour"}},
    "models": MODELS,
    "prices": PRICES,
}


async def set_limit(world, chapter):
    if terms := world.life.limit_in(chapter):
        await world.client.limits.set(world.name, **terms, where=world.context)


@asynccontextmanager
async def sharing_a_limit(world):
    """If the life has a limit, set it, and have a neighbour spend from it while the block goes on."""
    if not world.life.limit:
        yield
        return
    seen = []

    def reply(request):
        run, model = request.headers["x-comitia-trace"], request.body["model"]
        seen.append((NeighboursCall(run=run, model=model, beside=beside(request)), request))
        return Reply("Done.", output_tokens=200, delay=0.2)

    world.double.always("neighbour", reply)
    await set_limit(world, 0)
    squad = Squad(name=f"{world.name}-neighbour", **_SQUAD)
    run = await world.client.start(
        squad, "Go.", input=[1, 2, 3], context=world.context, task_queue=world.name
    )
    yield
    with suppress(ComitiaError):
        await run.result()
    await world.client.limits.remove(world.name)
    for call, request in seen:
        call.usage, call.is_answered = request.usage, world.model.was_read(request)
        world.log.append(call)
