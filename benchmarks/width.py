"""Wide runs against a model that takes as long as a real one.

python -m benchmarks.width [items] [tool] [calls] [gates] [--items 5000] [--engines NAME ...]

Calls are log-normal around 2 s, and one in fifty takes 18 s. Each item's time follows from its number, so
every engine makes the same calls.
"""

import argparse
import asyncio
import heapq
import json
import math
import os
import random
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.engines.protocol import AT_ONCE
from benchmarks.peers import ENGINES, Engines
from benchmarks.rig import Rig, peak_megabytes, rig
from comitia import Budget, connect
from comitia.testing import Reply

TOOL_SECONDS = 300
TOOLS = f"""
import time
from comitia import tool

@tool(timeout="10m")
def export(task: str) -> str:
    time.sleep({TOOL_SECONDS})
    return "Exported."
"""


def serve_flow(bench: Rig, flow: dict) -> subprocess.Popen:
    agents = {"worker": {"instructions": "Answer."}}
    squad = {"name": "wide", "agents": agents, "budget": {"calls": 100_000}, "flow": flow}
    return bench.worker(bench.write("wide.yaml", json.dumps(squad)))


def seconds_for(item: int) -> float:
    dice = random.Random(item)
    return 18 if dice.random() < 1 / 50 else dice.lognormvariate(math.log(2), 0.4)


def ideal_seconds(items: int) -> float:
    """Return how long the calls take if each starts, in order, the moment one of the places is free."""
    places = [0.0] * AT_ONCE
    for item in range(items):
        heapq.heapreplace(places, places[0] + seconds_for(item))
    return max(places)


def answer_slowly(bench: Rig) -> list[float]:
    """Have the double take each item's time, and return the list to which it adds each reply's moment."""
    ends = []

    def reply(request):
        seconds = seconds_for(int(re.search(r"item (\d+)", request.text)[1]))
        ends.append(time.monotonic() + seconds)
        return Reply("Done.", delay=seconds)

    bench.model.always("*", reply)
    return ends


def items(options: argparse.Namespace) -> None:
    with rig() as bench, ThreadPoolExecutor() as threads:
        ends, engines = answer_slowly(bench), Engines(bench, options.engines)
        ideal = ideal_seconds(options.items)
        print(f"{options.items} items, {AT_ONCE} at once. The ideal schedule takes {ideal:.1f} s.")
        ask = threads.map if options.together else map
        for name, found in zip(
            options.engines,
            ask(lambda name: engines.ask(name, items=options.items), options.engines),
            strict=True,
        ):
            print(
                f"{name:12} {found['seconds']:6.1f} s  {found['seconds'] / ideal:5.3f} times the ideal  "
                f"{found['cpu']:5.1f} s of its own CPU",
                flush=True,
            )
        print(f"Calls beyond one for each item: {len(ends) - options.items * len(options.engines)}")


async def tool(bench: Rig) -> None:
    """Run a list beside a tool that outlasts it, and several histories."""
    count, ends = 1200, answer_slowly(bench)
    bench.write("tools.py", TOOLS)
    export = {"tool": {"name": "export", "arguments": {"task": "All"}}}
    serve_flow(bench, {"parallel": [export, {"each": {"node": "worker", "concurrency": AT_ONCE}}]})
    async with connect() as client:
        began = time.monotonic()
        run = await client.start("wide", "Go", input=[f"item {n}" for n in range(count)])
        result, report = await run.result(), await run.report()
    ratio = (max(ends) - began) / ideal_seconds(count)
    print(f"Beside a tool of {TOOL_SECONDS} s, {count} items took {ratio:.3f} times the ideal.")
    print(f"Ended {result.stop_reason}: {len(ends)} requests, {report.tool_calls[0].attempts} tool attempt.")


async def calls(bench: Rig) -> None:
    ends = answer_slowly(bench)
    worker = serve_flow(bench, {"each": {"concurrency": 100, "node": {"parallel": ["worker"] * 21}}})
    async with connect() as client:
        began, budget = time.monotonic(), Budget(tokens=2_000_000)
        result = await client.run("wide", "Go", input=[f"item {n}" for n in range(100)], budget=budget)
    print(f"An each of 100 over a parallel of 21 took {time.monotonic() - began:.0f} s.")
    print(f"Ended {result.stop_reason}: {len(ends)} requests, a peak of {peak_megabytes(worker):.0f} MB.")


async def gates(bench: Rig) -> None:
    approvals = {"parallel": [{"approval": "Fine?"}] * 20}
    worker, first = serve_flow(bench, {"each": {"concurrency": 100, "node": approvals}}), None
    async with connect() as client:
        for count in (200, 2000):
            began = time.monotonic()
            run = await client.start("wide", "Go", input=list(range(count // 20)))
            async for state in run.follow():
                if len(state.pending_approvals) == count:
                    break
            listed = (await run.state()).pending_approvals
            for gate in listed:
                await run.approve(gate.id, by="ana")
            result, seconds = await run.result(), time.monotonic() - began
            first, peak = first or seconds, peak_megabytes(worker)
            print(f"{len(listed)} gates were listed and decided one by one in {seconds:.1f} s.")
            print(
                f"Ended {result.stop_reason}: {seconds / first:.1f} times the first, {peak:.0f} MB at most."
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["items", "tool", "calls", "gates"])
    parser.add_argument("--items", type=int, default=5000)
    parser.add_argument(
        "--engines", nargs="+", choices=ENGINES, default=["Comitia", "pydantic-ai", "LangGraph"]
    )
    parser.add_argument("--together", action="store_true", help="run the engines at the same time")
    options = parser.parse_args()
    os.environ["COMITIA_HISTORY_EVENTS"] = "2000"
    for part in options.parts:
        if part == "items":
            items(options)
        else:
            with rig() as bench:
                asyncio.run({"tool": tool, "calls": calls, "gates": gates}[part](bench))


if __name__ == "__main__":
    main()
