"""Review a contract from Python: python examples/contract-review/review.py CONTRACT.pdf"""

import asyncio
import getpass
import sys
from pathlib import Path

from comitia import Client, Squad, load_squad, serve


async def review(client: Client, squad: Squad, contract: Path, ask=input):
    """Return the run's result. If it is `ok`, its output is a ContractReport."""
    run = await client.start(squad, "We are the customer.", files=[contract])
    async for gate in run.approvals():
        risky = [clause["number"] for clause in gate.subject["clauses"] if clause["risk"] == "high"]
        answer = await asyncio.to_thread(ask, f"{gate.prompt} See {risky}. [y/N] ")
        await run.decide("approve" if answer == "y" else "reject", gate.id, by=getpass.getuser())
    return await run.result()


async def main(contract: Path) -> None:
    squad = load_squad(Path(__file__).with_name("squad.yaml"))
    async with serve(squad) as client:
        result = await review(client, squad, contract)
    if not result.ok:
        sys.exit(f"Not cleared: {result.stop_reason}")
    for clause in result.output.clauses:
        print(f"{clause.risk:8}{clause.number!r}: {clause.reason!r}")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("contract.pdf")))
