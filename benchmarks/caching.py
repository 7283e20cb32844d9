"""The simulated input cost of reading one long document many times, with caching and without.

python -m benchmarks.caching [--document-tokens 30000] [--rounds 3] [--branches 5]
"""

import argparse
import asyncio

from benchmarks.rig import rig
from comitia import Agent, Parallel, Review, Squad, serve
from comitia.squad.models import Price
from comitia.testing import Reply, ScriptedModel

# The standard tier's rates. Output is free here, so that a run's cost is that of its input.
PRICES = {"simulated": Price(input=2, output=0, cache_read=0.1, cache_write=2.5)}


def agent(name: str, cache: bool) -> Agent:
    return Agent(name, f"Work on the document as {name}.", model="simulated", cache=cache)


async def input_cost(model: ScriptedModel, flow: Review | Parallel, document: str) -> float:
    model.age_cache(3600)
    squad = Squad(name="reading", flow=flow, prices=PRICES)
    async with serve(squad) as client:
        result = await client.run(squad, "Report on the document.", input=document)
    if not result.ok:
        raise SystemExit(f"The run stopped: {result.stop_reason}")
    return result.usage.usd


async def measure(model: ScriptedModel, tokens: int, rounds: int, branches: int) -> None:
    document = "The " * tokens
    model.always("*", Reply("The " * 600, delay=0.2))
    verdicts = [{"approved": number == rounds, "reason": "So."} for number in range(1, rounds + 1)]
    model.script("editor", *verdicts, *verdicts)
    flows = {
        f"Review, {rounds} rounds": lambda cache: Review(
            agent("writer", cache), agent("editor", cache), max_rounds=rounds
        ),
        f"Fan-out, {branches} agents": lambda cache: Parallel(
            *(agent(f"reader{number}", cache) for number in range(branches))
        ),
    }
    print(f"{'Simulated input cost':24}{'Uncached':>10}{'Cached':>10}{'Saved':>8}")
    for name, flow in flows.items():
        plain, cached = [await input_cost(model, flow(cache), document) for cache in (False, True)]
        print(f"{name:24}{plain:>10.4f}{cached:>10.4f}{1 - cached / plain:>8.0%}")
    model.verify()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--document-tokens", type=int, default=30_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--branches", type=int, default=5)
    options = parser.parse_args()
    with rig() as bench:
        asyncio.run(measure(bench.model, options.document_tokens, options.rounds, options.branches))


if __name__ == "__main__":
    main()
