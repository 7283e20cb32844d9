"""Whether the turns of a long conversation get slower.

python -m benchmarks.conversation [--messages 1000] [--compact-at TOKENS] [--handoff-every N]
"""

import argparse
import asyncio
import itertools
import json
import time
from statistics import mean

from benchmarks.rig import peak_megabytes, rig
from comitia import connect
from comitia.testing import call

TARGET = 1.5
MESSAGE = "Message {}: my order has not come, and I would like to know where it is."
REPLY = "I have looked it up. It left the warehouse yesterday, and should reach you on Friday."


def squad(messages: int, compact_at: int | None) -> str:
    agent = {"instructions": "Help the customer.", "compact_at": compact_at}
    swarm = {"entry": "ann", "handoffs": {"ann": ["bob"], "bob": ["ann"]}, "interactive": True}
    return json.dumps(
        {
            "name": "chat",
            "budget": {"calls": 4 * messages + 10},
            "agents": {"ann": agent, "bob": agent},
            "flow": {"swarm": swarm},
        }
    )


async def main(messages: int, compact_at: int | None, handoff_every: int) -> None:
    calls = itertools.count(1)

    def reply(request):
        hands_over = handoff_every and next(calls) % (handoff_every + 1) == 0
        return call(request.tools[0]) if hands_over else REPLY

    with rig() as bench:
        bench.model.always("*", reply)
        bench.model.always("summariser", "The customer has asked about an order, which comes on Friday.")
        worker = bench.worker(bench.write("chat.json", squad(messages, compact_at)))
        seconds = []
        async with connect() as client:
            run = await client.start("chat", "Hello")
            await run.wait()
            for number in range(messages):
                began = time.perf_counter()
                answer = await run.say(MESSAGE.format(number))
                seconds.append(time.perf_counter() - began)
                assert answer.text == REPLY, answer
            await run.say(end=True)
            result = await run.result()
        tenth = max(messages // 10, 1)
        print("Messages       Mean of a turn")
        for start in range(0, messages, tenth):
            turns = seconds[start : start + tenth]
            print(f"{start + 1:>5}-{start + len(turns):<8} {1000 * mean(turns):>8.0f} ms")
        ratio = mean(seconds[-tenth:]) / mean(seconds[:tenth])
        print(f"The last {tenth} took {ratio:.2f} times as long as the first {tenth}. Target: {TARGET}.")
        print(
            f"{result.usage.calls} calls, of which {bench.model.counts['summariser']} were summaries. "
            f"The worker peaked at {peak_megabytes(worker):.0f} MB."
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=1000)
    parser.add_argument(
        "--compact-at", type=int, help="by default 80%% of the window, which is never reached"
    )
    parser.add_argument("--handoff-every", type=int, default=0, help="by default one agent answers them all")
    options = parser.parse_args()
    asyncio.run(main(options.messages, options.compact_at, options.handoff_every))
