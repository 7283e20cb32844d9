"""The floor: a Temporal workflow of empty activities, with every setting that makes it quicker.

With `--call`, each activity streams one reply through the Anthropic SDK and records nothing.
"""

import asyncio
import os
import sys
import uuid
from datetime import timedelta

from anthropic import AsyncAnthropic
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

from benchmarks.engines.protocol import answer

MODEL = AsyncAnthropic() if "--call" in sys.argv else None
QUEUE = "bare-call" if MODEL else "bare"


@activity.defn
async def step() -> None:
    if MODEL:
        question = {"role": "user", "content": "Go"}
        async with MODEL.messages.stream(
            model="claude-sonnet-5-6", max_tokens=100, messages=[question]
        ) as reply:
            await reply.until_done()


@workflow.defn(sandboxed=False)
class Bare:
    @workflow.run
    async def run(self, steps: int) -> None:
        for _ in range(steps):
            await workflow.execute_activity(step, start_to_close_timeout=timedelta(minutes=1))


async def main() -> None:
    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"])

    async def steps(count: int) -> None:
        await client.execute_workflow(
            Bare.run, count, id=str(uuid.uuid4()), task_queue=QUEUE, request_eager_start=True
        )

    async with Worker(
        client, task_queue=QUEUE, workflows=[Bare], activities=[step], max_concurrent_activities=200
    ):
        await answer(steps)


if __name__ == "__main__":
    asyncio.run(main())
