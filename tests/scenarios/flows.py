"""The Python functions of a life's flows, written as carefully or as carelessly as users write them.

A flow names a team for each of its children, so that an edit of a child is an edit of the squad alone.
"""

from comitia import StepError, flow
from tests.scenarios.nodes import team_for


def declared(tree):
    return [_declare(node) for node in tree.walk() if node.kind == "flow"]


def _declare(node):
    names, traits = [team_for(child) for child in node.children], node.traits
    # A bare `except` also catches a person's no, and must not get the flow past one.
    tolerated = BaseException if traits.get("is_careless") else StepError

    async def or_else(run, name, given, otherwise):
        try:
            return await run.step(name, given)
        except tolerated:
            return await otherwise()

    async def stages(run, given):
        for name in names:
            given = await run.step(name, given)
        return given

    async def body(run, given):
        return [await stages(run, given) for _ in range(2)]

    async def branches(run, given):
        if node.options["on_failure"] == "fail":
            return await run.gather(*(run.step(name, given) for name in names))
        return await run.gather(*(or_else(run, name, given, lambda: run.sleep(0)) for name in names))

    async def racers(run, given):
        return await run.race(*(run.step(name, given) for name in names))

    async def attempts(run, given, left=names):
        if len(left) == 1:
            return await run.step(left[0], given)
        return await or_else(run, left[0], given, lambda: attempts(run, given, left[1:]))

    programs = {one.__name__: one for one in (stages, body, branches, racers, attempts)}

    async def function(run, given):
        if traits.get("waits_for") == "event":
            await run.event(node.id)
        elif traits.get("waits_for") == "time":
            await run.race(run.event("never"), run.sleep(0.05))
        output = await programs[node.children[0].slot](run, given)
        return traits.get("answer", output)

    return flow(function, name=node.id, uses=names, timeout="2m")
