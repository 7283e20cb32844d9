from comitia import Flow, StepError, flow, tool


@tool
def warehouse(instruction: str) -> str:
    return f"Done: {instruction}"


@flow(uses=["seller", "backup", "courier", warehouse])
async def order(run: Flow, request: str) -> str:
    offer = ""
    while not 0 < len(offer) <= 500:
        try:
            offer = await run.step("seller", offer or request)
        except StepError:
            offer = await run.step("backup", offer or request)
    route = await run.race(run.step("courier", "By rail"), run.step("courier", "By road"))
    await run.step(warehouse, f"Reserve {offer}")
    try:
        await run.event("paid", timeout=run.context.get("patience", "7d"))
    except TimeoutError:
        return await run.step(warehouse, f"Release {offer}")
    return await run.step(warehouse, f"Ship {offer} {route}")
