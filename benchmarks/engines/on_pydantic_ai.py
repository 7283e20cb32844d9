"""pydantic-ai on Temporal, with its defaults, but outside the sandbox as Comitia and the floor are."""

import asyncio
import os
import uuid

from pydantic_ai import Agent
from pydantic_ai.durable_exec.temporal import PydanticAIPlugin, PydanticAIWorkflow, TemporalDurability
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.usage import UsageLimits
from temporalio import workflow
from temporalio.client import Client, WorkflowFailureError
from temporalio.worker import Worker

from benchmarks.engines.protocol import AT_ONCE, answer, history_bytes, page


async def read(number: int) -> str:
    """Read a page."""
    return page(number)


MODEL = AnthropicModel("claude-sonnet-5-6")
stepper = Agent(MODEL, name="step", instructions="Answer.", capabilities=[TemporalDurability()])
reader = Agent(MODEL, name="reader", instructions="Read.", tools=[read], capabilities=[TemporalDurability()])


@workflow.defn(sandboxed=False)
class Steps(PydanticAIWorkflow):
    __pydantic_ai_agents__ = (stepper,)

    @workflow.run
    async def run(self, steps: int) -> str:
        text = "Go"
        for _ in range(steps):
            text = (await stepper.run(text)).output
        return text


@workflow.defn(sandboxed=False)
class Reading(PydanticAIWorkflow):
    __pydantic_ai_agents__ = (reader,)

    @workflow.run
    async def run(self, turns: int) -> str:
        return (await reader.run(f"Read {turns} pages.", usage_limits=UsageLimits(request_limit=None))).output


@workflow.defn(sandboxed=False)
class Items(PydanticAIWorkflow):
    __pydantic_ai_agents__ = (stepper,)

    @workflow.run
    async def run(self, texts: list[str]) -> None:
        waiting = iter(texts)

        async def work() -> None:
            for text in waiting:
                await stepper.run(text)

        await asyncio.gather(*(work() for _ in range(AT_ONCE)))


async def main() -> None:
    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"], plugins=[PydanticAIPlugin()])
    options = {"task_queue": "pydantic-ai", "request_eager_start": True}

    async def steps(count: int) -> None:
        await client.execute_workflow(Steps.run, count, id=str(uuid.uuid4()), **options)

    async def turns(count: int) -> dict:
        handle, ended = (
            await client.start_workflow(Reading.run, count, id=str(uuid.uuid4()), **options),
            "done",
        )
        try:
            await handle.result()
        except WorkflowFailureError as failure:
            ended = str(failure.cause)
        return {"ended": ended, "bytes": await history_bytes(client, handle.id, handle.result_run_id)}

    async def items(texts: list[str]) -> None:
        await client.execute_workflow(Items.run, texts, id=str(uuid.uuid4()), **options)

    async with Worker(
        client, task_queue="pydantic-ai", workflows=[Steps, Reading, Items], max_concurrent_activities=200
    ):
        await answer(steps, turns, items)


if __name__ == "__main__":
    asyncio.run(main())
