from comitia import File, Flow, ToolContext, flow, tool


@tool(approval=True)
def pay_back(order: int, usd: float) -> str:
    """Refund an order."""
    return f"Paid {usd} on {order}."


@tool
def scan(name: str, ctx: ToolContext) -> File:
    """Take the picture out of an upload, which has two bytes before it."""
    return File("scan.png", ctx.files[name][2:])


@flow(uses=["seller"])
async def sell(run: Flow) -> str:
    sold = await run.step("seller")
    return f"{sold} Paid {(await run.event('paid'))['amount']}."
