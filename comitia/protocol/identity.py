"""A worker's identity in Temporal names its store, so that workers and `doctor` can compare them."""

import time
from datetime import timedelta

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client

_MARK = " store="
# A poll lasts a minute, and the server remembers a poller for five.
_RECENT_SECONDS = 90


def with_store(identity: str, store_id: str) -> str:
    """Add a store's id to a worker's identity."""
    return f"{identity}{_MARK}{store_id}"


async def workers_on(client: Client, task_queue: str) -> dict[str, str | None]:
    """Return the workers that have lately polled a task queue, each with its store if it is Comitia's."""
    request = DescribeTaskQueueRequest(
        namespace=client.namespace,
        task_queue=TaskQueue(name=task_queue),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
    )
    described = await client.workflow_service.describe_task_queue(request, timeout=timedelta(seconds=5))
    recent = [p for p in described.pollers if time.time() - p.last_access_time.seconds < _RECENT_SECONDS]
    return {poller.identity: poller.identity.partition(_MARK)[2] or None for poller in recent}
