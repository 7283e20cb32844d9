"""Arithmetic, which a function does better than a model."""

from typing import Annotated

from pydantic import Field

from comitia import tool


@tool(idempotent=True)
def net_present_value(
    price: float, yearly_cash: list[float], rate: Annotated[float, Field(ge=0, lt=1)]
) -> int:
    """Value a purchase paid for today, whose cash comes at the end of each year. A rate of 8% is 0.08."""
    return round(sum(cash / (1 + rate) ** year for year, cash in enumerate(yearly_cash, 1)) - price)
