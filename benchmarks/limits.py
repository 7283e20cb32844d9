"""Limits across runs: whether they hold while workers are killed, and what they add to a step.

python -m benchmarks.limits holds [--runs 300] [--kills 20] [--seed 1]
python -m benchmarks.limits step [--steps 50] [--rounds 30]

The first is judged by the model double's own bill. Every reply uses all the tokens that it is allowed.
Each exits with 1 if its target is missed.
"""

import argparse
import asyncio
import os
import random
import re
import statistics
import time
from bisect import bisect_right
from collections import Counter

from benchmarks.rig import rig
from comitia import connect
from comitia.testing import Reply
from tests.servers import Postgres

CUSTOMERS = [f"customer{number}" for number in range(10)]
STEPS, MAX_TOKENS, LATENCY, AT_ONCE = 4, 2000, 0.5, 12
RATES = {"input_tokens": 2e-6, "output_tokens": 10e-6}
# The share of what a customer's runs would spend that its limit allows.
ALLOWED = 0.85
LEAST_USE = 0.9
# The share of a step's time that a limit may add.
MOST_ADDED = 0.1
SQUAD = """
name: work
agents:
  writer: {{instructions: Write., max_tokens: {max_tokens}}}
flow: {{pipeline: [{stages}]}}
"""


def squad_file(bench, steps):
    return bench.write("work.yaml", SQUAD.format(max_tokens=MAX_TOKENS, stages=", ".join(["writer"] * steps)))


def bill_of(requests):
    counts = Counter()
    for request in requests:
        counts.update({kind: request.usage.get(kind, 0) for kind in RATES})
    usd = sum(counts[kind] * rate for kind, rate in RATES.items())
    return {"usd": usd, "tokens": counts.total(), "calls": len(requests)}


async def set_limits(client, runs):
    """Set limits of every kind, and return each cap by its limit, its customer and its measure."""
    calls = int(ALLOWED * STEPS * runs / len(CUSTOMERS))
    usd, (by_tokens, by_calls, *others) = round(calls * MAX_TOKENS * RATES["output_tokens"], 2), CUSTOMERS
    in_all = round(0.99 * usd * len(CUSTOMERS), 2)
    await client.limits.set("monthly", usd=usd, per="month", by="context.tenant")
    own = {by_tokens: ("tokens", calls * MAX_TOKENS), by_calls: ("calls", calls)}
    for name, (measure, cap) in own.items():
        await client.limits.set(
            name, **{measure: cap}, per="month", where={"tenant": name}, replaces="monthly"
        )
    await client.limits.set("everything", usd=in_all)
    await client.limits.set("places", at_once=AT_ONCE)
    caps = {("monthly", name, "usd"): usd for name in others}
    return (
        caps
        | {(n, n, measure): cap for n, (measure, cap) in own.items()}
        | {("everything", None, "usd"): in_all}
    )


async def holds(runs: int, kills: int, seed: int, **_: int) -> bool:
    rng, arrivals, began = random.Random(seed), [], time.monotonic()

    def greedy(request):
        arrivals.append(time.monotonic())
        return Reply("Words.", output_tokens=request.body["max_tokens"], delay=LATENCY)

    with Postgres() as database, rig(record=True) as bench:
        os.environ["COMITIA_DATABASE_URL"] = database.url
        bench.model.always("writer", greedy)
        file = squad_file(bench, STEPS)
        workers, started = [bench.worker(file) for _ in range(3)], []
        async with connect() as client:
            caps = await set_limits(client, runs)
            for wave in range(1, kills + 2):
                for number in range(len(started), runs * wave // (kills + 1)):
                    name = CUSTOMERS[number % len(CUSTOMERS)]
                    started.append(await client.start("work", f"For {name}.", context={"tenant": name}))
                if wave <= kills:
                    await asyncio.sleep(rng.uniform(0.3, 1.5))
                    workers[victim := rng.randrange(len(workers))].kill()
                    workers[victim] = await asyncio.to_thread(bench.worker, file)
            results = await asyncio.wait_for(asyncio.gather(*(run.result() for run in started)), 900)
            reports = [await run.report() for run in started]
        requests = [request for request in bench.model.requests if request.usage]
    endings = Counter(result.limit or result.stop_reason for result in results)
    lost = sum(entry.state == "sent" for report in reports for entry in report.calls)
    print(f"{runs} runs, {kills} kills, {time.monotonic() - began:.0f} s. Endings: {dict(endings)}")
    print(f"{len(requests)} requests were billed, and {lost} attempts died with a worker.")
    shares = {}
    for (limit, customer, measure), cap in caps.items():
        theirs = [r for r in requests if customer in (None, re.search(r"customer\d", r.text)[0])]
        shares[f"{limit} {customer or ''} {measure} {cap:g}"] = bill_of(theirs)[measure] / cap
    arrivals.sort()
    most = max(bisect_right(arrivals, at + LATENCY) - number for number, at in enumerate(arrivals))
    shares[f"places at once {AT_ONCE}"] = most / AT_ONCE
    for name, share in shares.items():
        print(f"{share:7.1%} {name}{' PASSED' if share > 1 else ' UNDERUSED' if share < LEAST_USE else ''}")
    return all(LEAST_USE <= share <= 1 for share in shares.values())


ARMS = {
    "no limit": {},
    "one limit": {"monthly": {"usd": 1e6, "per": "month", "by": "context.tenant"}},
    "three, one at once": {
        "monthly": {"usd": 1e6, "per": "month", "by": "context.tenant"},
        "everything": {"usd": 1e6, "per": "day"},
        "places": {"at_once": 40},
    },
}


async def time_steps(steps, rounds, latency):
    """Return each arm's seconds for a step, round by round, but for a first round that warms up."""
    times, rng = {arm: [] for arm in ARMS}, random.Random(1)
    with rig() as bench:
        bench.model.always("writer", Reply("Words.", delay=latency))
        bench.worker(squad_file(bench, steps))
        async with connect() as client:
            for arm in (arm for _ in range(rounds + 1) for arm in rng.sample([*ARMS], len(ARMS))):
                for name, terms in ARMS[arm].items():
                    await client.limits.set(name, **terms)
                began = time.perf_counter()
                assert (await client.run("work", "Go.", context={"tenant": "acme"})).ok
                times[arm].append((time.perf_counter() - began) / steps)
                for name in ARMS[arm]:
                    await client.limits.remove(name)
    return {arm: taken[1:] for arm, taken in times.items()}


async def step(steps: int, rounds: int, **_: int) -> bool:
    is_met = True
    with Postgres() as database:
        for store in ("SQLite", "PostgreSQL"):
            for latency, count, repeats in ((0, steps, rounds), (1, max(steps // 16, 1), 3)):
                os.environ["COMITIA_DATABASE_URL"] = "" if store == "SQLite" else database.new_database()
                times = await time_steps(count, repeats, latency)
                print(f"{store}, a model that takes {latency} s:")
                for arm, taken in times.items():
                    # Within a round, since the machine's speed drifts by more than a limit costs.
                    added = [own / free - 1 for own, free in zip(taken, times["no limit"], strict=True)]
                    share, error = statistics.mean(added), statistics.stdev(added) / len(added) ** 0.5
                    milliseconds = 1000 * statistics.median(taken)
                    print(f"{arm:>20}{milliseconds:8.1f} ms {share:+7.1%} ± {error:.1%}", flush=True)
                    is_met &= arm != "one limit" or share <= MOST_ADDED
    return is_met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["holds", "step"])
    for option, default in {"runs": 300, "kills": 20, "seed": 1, "steps": 50, "rounds": 30}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    given = vars(parser.parse_args())
    raise SystemExit(not asyncio.run({"holds": holds, "step": step}[given.pop("part")](**given)))
