"""The floor: a Temporal workflow of empty activities, with every setting that makes it quicker."""

import asyncio
import os
import uuid
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

from benchmarks.engines.protocol import answer


@activity.defn
async def nothing() -> None:
    pass


@workflow.defn(sandboxed=False)
class Bare:
    @workflow.run
    async def run(self, steps: int) -> None:
        for _ in range(steps):
            await workflow.execute_activity(nothing, start_to_close_timeout=timedelta(minutes=1))


async def main() -> None:
    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"])

    async def steps(count: int) -> None:
        await client.execute_workflow(
            Bare.run, count, id=str(uuid.uuid4()), task_queue="bare", request_eager_start=True
        )

    async with Worker(
        client, task_queue="bare", workflows=[Bare], activities=[nothing], max_concurrent_activities=200
    ):
        await answer(steps)


if __name__ == "__main__":
    asyncio.run(main())
