"""Whether a flow's steps get slower as they add up, and what one costs beside a pipeline's stage.

python -m benchmarks.flows [--steps 1000] [--latency 1] [--slow-steps 20]
"""

import argparse
import asyncio
import json
import time
from itertools import pairwise
from statistics import mean

from benchmarks.rig import rig
from comitia import connect

TARGET = 2
# A pipeline holds up to 100 stages, so a longer one is a pipeline of pipelines.
STAGES = 100
TOOLS = """
from comitia import Flow, flow


@flow(uses=["writer"])
async def chain(run: Flow, steps: int) -> str:
    text = None
    for _ in range(steps):
        text = await run.step("writer", text)
    return text
"""


def squad(name: str, flow: object) -> str:
    agents = {"writer": {"instructions": "Go on."}}
    return json.dumps({"name": name, "budget": {"calls": 100_000}, "agents": agents, "flow": flow})


def pipeline(steps: int) -> dict:
    return {"pipeline": [{"pipeline": ["writer"] * min(STAGES, left)} for left in range(steps, 0, -STAGES)]}


async def main(steps: int, latency: float, slow_steps: int) -> None:
    arrivals: list[float] = []
    delay = 0.0

    def reply(request):
        arrivals.append(time.perf_counter())
        time.sleep(delay)
        return f"Reply {len(arrivals)}"

    async def gaps(client, name: str, count: int) -> list[float]:
        """Return the seconds from each call to the next, which is one whole step."""
        arrivals.clear()
        result = await client.run(name, "Go", input=count)
        assert (result.ok, result.usage.calls) == (True, count), result
        return [later - earlier for earlier, later in pairwise(arrivals)]

    with rig() as bench:
        bench.model.always("*", reply)
        bench.write("tools.py", TOOLS)
        trees = {"flow": "chain", "long": pipeline(steps), "short": pipeline(slow_steps)}
        bench.worker(*(bench.write(f"{name}.json", squad(name, tree)) for name, tree in trees.items()))
        async with connect() as client:
            await gaps(client, "flow", 10)
            in_flow, in_pipeline = await gaps(client, "flow", steps), await gaps(client, "long", steps)
            delay = latency
            slow_flow, slow_pipeline = [await gaps(client, name, slow_steps) for name in ("flow", "short")]
    tenth = max(steps // 10, 1)
    first, last = mean(in_flow[:tenth]), mean(in_flow[-tenth:])
    print(
        f"Of {steps} steps, the first {tenth} took {1000 * first:.0f} ms each "
        f"and the last {1000 * last:.0f} ms: {last / first:.2f} times. Target: at most {TARGET}."
    )
    for words, own, stage in (
        ("at once", in_flow, in_pipeline),
        (f"in {latency:g} s", slow_flow, slow_pipeline),
    ):
        print(
            f"With replies {words}, a step took {1000 * mean(own):.0f} ms "
            f"and a stage {1000 * mean(stage):.0f} ms: {mean(own) / mean(stage):.2f} times. "
            f"Target: at most {TARGET}."
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument(
        "--latency", type=float, default=1, help="seconds that a reply takes in the second part"
    )
    parser.add_argument("--slow-steps", type=int, default=20, help="steps in the second part")
    asyncio.run(main(**vars(parser.parse_args())))
