import asyncio

from comitia import Agent, Approval, Budget, Parallel, Pipeline, Review, Squad, serve

market = Agent("market", "Research the buyers.", tier="fast")
tech = Agent("tech", "Research the product.", tier="fast")
writer = Agent("writer", "Write the post.")
editor = Agent("editor", "Check facts and voice.")
flow = Pipeline(Parallel(market, tech), Review(writer, editor, max_rounds=3), Approval("Publish this post?"))
squad = Squad(name="launch-post", budget=Budget(usd=0.5), flow=flow)


async def main() -> None:
    async with serve(squad) as client:
        # With an id, starting this program again picks the open run up, even a week later.
        run = await client.start(squad, "Announce the new API", id="launch-post")
        async for gate in run.approvals():
            answer = await asyncio.to_thread(input, f"{gate.subject}\n{gate.prompt} [y/n] ")
            await run.decide("approve" if answer == "y" else "reject", gate.id, by="me")
        result = await run.result()
        print(f"{result.stop_reason}, for ${result.usage.usd}: {result.output}")


if __name__ == "__main__":
    asyncio.run(main())
