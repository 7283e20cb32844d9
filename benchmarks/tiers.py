"""The simulated cost of one six-specialist job, flat and as a hierarchy. It says nothing about quality.

python -m benchmarks.tiers [--document-tokens 8000] [--report-tokens 600]
"""

import argparse
import asyncio

from benchmarks.rig import rig
from comitia import Agent, Orchestrator, Settings, Squad, Team, serve
from comitia.testing import Reply, Request, ToolCall

TEAMS = {"legal": ["contracts", "employment", "privacy"], "finance": ["valuation", "tax", "debt"]}
TASK = "Assess the attached deal from your own field. We are the buyer. Cite the sections that matter. " * 4


def words(tokens: int) -> str:
    return "The " * tokens


def specialists(names: list[str], tier: str) -> list[Agent]:
    return [Agent(name, f"Report on the deal's {name}.", tier=tier, files=True) for name in names]


def flat(tier: str) -> Orchestrator:
    everyone = [name for names in TEAMS.values() for name in names]
    return Orchestrator(Agent("chief", "Decide on the deal."), *specialists(everyone, tier))


def hierarchy(tier: str) -> Orchestrator:
    teams = [
        Team(team, Orchestrator(Agent(f"{team}_lead", f"Report for {team}."), *specialists(names, tier)))
        for team, names in TEAMS.items()
    ]
    return Orchestrator(Agent("chief", "Decide on the deal."), *teams)


FLOWS = {
    "Flat, all standard": flat("standard"),
    "Hierarchy, fast leaves": hierarchy("fast"),
    "Hierarchy, all standard": hierarchy("standard"),
    "Flat, fast workers": flat("fast"),
}


async def main(document_tokens: int, report_tokens: int) -> None:
    def reply(request: Request) -> Reply:
        if request.tools and not request.tool_results:
            return Reply(calls=[ToolCall(worker, {"task": TASK}) for worker in request.tools])
        return Reply(words(report_tokens))

    squads = {label: Squad(name=f"job-{n}", flow=flow) for n, (label, flow) in enumerate(FLOWS.items())}
    with rig() as bench:
        bench.model.always("*", reply)
        document = bench.write("deal.txt", words(document_tokens))
        usages = {}
        async with serve(*squads.values(), settings=Settings(heartbeat_timeout=60)) as client:
            for label, squad in squads.items():
                bench.model.age_cache(3600)
                billed = bench.model.billed
                result = await client.run(squad, "Should we buy?", files=[document])
                assert result.ok, result
                # A lost attempt is charged its worst case, which would spoil the comparison.
                assert result.usage.output_tokens == (bench.model.billed - billed)["output_tokens"]
                usages[label] = result.usage
    baseline = usages["Flat, all standard"].usd
    print("Simulated: billed by a model double, at the tiers' list prices.")
    print(f"{'Squad':<26}{'Calls':>6}{'Tokens':>9}{'Dollars':>10}{'Change':>9}")
    for label, usage in usages.items():
        change = usage.usd / baseline - 1
        print(f"{label:<26}{usage.calls:>6}{usage.tokens:>9,}{usage.usd:>10.4f}{change:>+9.0%}")
    print("Target: the hierarchy with fast leaves costs at least 30% less than the first row.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--document-tokens", type=int, default=8000)
    parser.add_argument("--report-tokens", type=int, default=600)
    options = parser.parse_args()
    asyncio.run(main(options.document_tokens, options.report_tokens))
