"""How a benchmark drives an engine in a process of its own: a JSON line in, a JSON line out."""

import asyncio
import json
import sys
import time

RESULT_BYTES = 4096
AT_ONCE = 40


def page(number: int) -> str:
    """Return a tool result of 4 KB that differs from every other."""
    return (f"page {number} " * RESULT_BYTES)[:RESULT_BYTES]


async def history_bytes(temporal, workflow_id: str, history_id: str) -> int:
    """Sum the server's own size of every history of a run."""
    total = 0
    while history_id:
        handle = temporal.get_workflow_handle(workflow_id, run_id=history_id)
        total += (await handle.describe()).raw_info.history_size_bytes
        async for event in handle.fetch_history_events(event_filter_type=2):
            history_id = event.workflow_execution_continued_as_new_event_attributes.new_execution_run_id
    return total


async def answer(steps, turns=None, items=None) -> None:
    """Serve `{"runs": N, "steps": M}` with `steps(M)`, `{"turns": N}` with `turns(N)`, and so `items`."""
    print("ready", flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        asked, began, cpu = json.loads(line), time.perf_counter(), time.process_time()
        if "turns" in asked:
            found = await turns(asked["turns"])
        elif "items" in asked:
            found = await items([f"item {number}" for number in range(asked["items"])]) or {}
        else:
            await asyncio.gather(*(steps(asked["steps"]) for _ in range(asked["runs"])))
            found = {}
        spent = {"seconds": time.perf_counter() - began, "cpu": time.process_time() - cpu}
        print(json.dumps(found | spent), flush=True)
