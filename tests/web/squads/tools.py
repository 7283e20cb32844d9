from comitia import tool


@tool(approval=True)
def pay_back(order: int, usd: float) -> str:
    """Refund an order."""
    return f"Paid {usd} on {order}."
