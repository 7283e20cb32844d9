"""Sample orders, and two guards. No e-mail address reaches the model, the store or Temporal."""

import re

from comitia import Blocked, ToolContext, ToolError, guard, tool

# The lookbehind and the bounds keep the search linear on a long word.
EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w-]{1,63}(?:\.[\w-]{1,63}){1,10}")
CARD_NUMBER = re.compile(r"\b(?:\d[ -]?){15}\d\b")

ORDERS = {
    "1001": {"customer": "ada", "status": "shipped", "contact": "ada.lovelace@example.com"},
    "1002": {"customer": "bo", "status": "packed", "contact": "bo@example.org"},
}
OUTBOX: list[tuple[str, str]] = []


@guard(on=["input", "message", "tool_result", "output"])
def mask_emails(text: str) -> str:
    """Replace each e-mail address."""
    return EMAIL.sub("[email]", text)


@guard(on=["input", "message"])
def no_card_numbers(text: str) -> str:
    """Turn away whatever holds a card's number."""
    if CARD_NUMBER.search(text):
        raise Blocked("Please never send us a card number. What can I do about your order?")
    return text


def order_of(number: str, ctx: ToolContext) -> dict[str, str]:
    order = ORDERS.get(number)
    if order is None or order["customer"] != ctx.context.get("customer"):
        raise ToolError(f"This customer has no order {number}.")
    return order


@tool(idempotent=True)
def look_up_order(number: str, ctx: ToolContext) -> dict[str, str]:
    """Give the state of one of this customer's orders."""
    return order_of(number, ctx)


@tool
def send_receipt(number: str, ctx: ToolContext) -> str:
    """Send an order's receipt to the address that is on file."""
    # The model never learns the address, so the tool finds it by itself.
    address = order_of(number, ctx)["contact"]
    OUTBOX.append((address, f"Receipt for order {number}"))
    return f"Sent to {address}."
