"""Comitia, with its default settings."""

import asyncio
from functools import cache

from benchmarks.engines.protocol import AT_ONCE, answer, history_bytes, page
from comitia import Agent, Budget, Each, Pipeline, Squad, serve, tool
from comitia.worker.serving import tune_collector


@tool(idempotent=True)
def read(number: int) -> str:
    """Read a page."""
    return page(number)


@cache
def pipeline(steps: int) -> Squad:
    return Squad(name=f"steps-{steps}", flow=Pipeline(*[Agent("step", "Answer.")] * steps))


async def main() -> None:
    reader = Agent("reader", "Read.", tools=[read], max_turns=100_000)
    reading = Squad(name="reading", budget=Budget(calls=100_000), flow=reader)
    wide = Squad(
        name="wide", budget=Budget(calls=100_000), flow=Each(Agent("step", "Answer."), concurrency=AT_ONCE)
    )
    async with serve(reading, wide, pipeline(3), pipeline(50)) as client:
        # As `comitia worker` does.
        tune_collector()

        async def steps(count: int) -> None:
            assert (await client.run(pipeline(count).name, "Go")).usage.calls == count

        async def turns(count: int) -> dict:
            run = await client.start(reading, f"Read {count} pages.")
            result = await run.result()
            size = await history_bytes(await client.connection.get(), run.workflow_id, run.run_id)
            return {"ended": result.stop_reason, "bytes": size}

        async def items(texts: list[str]) -> None:
            assert (await client.run(wide, "Go", input=texts)).usage.calls == len(texts)

        await answer(steps, turns, items)


if __name__ == "__main__":
    asyncio.run(main())
