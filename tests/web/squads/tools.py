from comitia import File, ToolContext, tool


@tool(approval=True)
def pay_back(order: int, usd: float) -> str:
    """Refund an order."""
    return f"Paid {usd} on {order}."


@tool
def scan(name: str, ctx: ToolContext) -> File:
    """Take the picture out of an upload, which has two bytes before it."""
    return File("scan.png", ctx.files[name][2:])
