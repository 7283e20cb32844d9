"""Sample records, kept in memory. Put calls to your billing system and status page in their place."""

from comitia import ToolContext, ToolError, tool

INVOICES = {
    "A-100": [
        {"number": "INV-31", "month": "March", "cents": 4900, "credited": False},
        {"number": "INV-32", "month": "March", "cents": 4900, "credited": False},
    ],
    "A-200": [{"number": "INV-33", "month": "March", "cents": 19900, "credited": False}],
}
INCIDENTS = [{"service": "export", "status": "Slow for large accounts. A fix is due on Friday."}]


def invoices_of(ctx: ToolContext) -> list[dict]:
    # The account comes from the run's context, so no message can talk an agent into another's.
    if ctx.context.get("account") not in INVOICES:
        raise ToolError("The customer is not signed in to a known account.")
    return INVOICES[ctx.context["account"]]


@tool(idempotent=True)
def list_invoices(ctx: ToolContext) -> list[dict]:
    """List this customer's invoices."""
    return invoices_of(ctx)


@tool(approval=True, approval_timeout="1d", idempotent=True)
def credit_invoice(number: str, ctx: ToolContext) -> str:
    """Credit one of this customer's invoices in full."""
    for invoice in invoices_of(ctx):
        if invoice["number"] == number:
            invoice["credited"] = True
            return f"{number} is credited."
    raise ToolError(f"This customer has no invoice {number}.")


@tool(idempotent=True)
def list_incidents() -> list[dict]:
    """List the incidents that are open now."""
    return INCIDENTS
