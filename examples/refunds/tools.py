"""Refunds in a SQLite database, which REFUNDS_DATABASE names. By default it is a sample, kept in memory."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

from pydantic import Field

from comitia import ToolContext, ToolError, deps, tool

UNATTENDED_CENTS = 100_00


class Shop:
    """One connection, lent to one tool at a time. With PostgreSQL, this would be a pool."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield self._connection


@deps
def open_shop() -> Iterator[Shop]:
    path = os.environ.get("REFUNDS_DATABASE", ":memory:")
    with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
        connection.row_factory = sqlite3.Row
        connection.executescript(Path(__file__).with_name("shop.sql").read_text())
        yield Shop(connection)


def customer_of(ctx: ToolContext) -> str:
    if "customer_id" not in ctx.context:
        raise ToolError("Nobody is signed in. Start the run with the context customer_id.")
    return ctx.context["customer_id"]


def is_large(order_id: str, cents: int, ctx: ToolContext) -> bool:
    """Tell whether the refund, with those already made on its order, is over the limit."""
    with ctx.deps.transaction() as db:
        order = db.execute("SELECT refunded_cents FROM balances WHERE id = ?", [order_id]).fetchone()
    return cents + (order["refunded_cents"] if order else 0) > UNATTENDED_CENTS


@tool(idempotent=True)
def list_my_orders(ctx: ToolContext) -> list[dict]:
    """List the customer's orders, with what has been paid and refunded."""
    query = "SELECT id, item, paid_cents, refunded_cents FROM balances WHERE customer_id = ?"
    with ctx.deps.transaction() as db:
        return [dict(row) for row in db.execute(query, [customer_of(ctx)])]


@tool(approval=is_large, approval_timeout="3d", idempotent=True)
def refund_order(order_id: str, cents: Annotated[int, Field(gt=0)], ctx: ToolContext) -> str:
    """Refund part or all of one of the customer's orders."""
    with ctx.deps.transaction() as db:
        # The key makes a retry after a crash harmless.
        if not db.execute("SELECT 1 FROM refunds WHERE key = ?", [ctx.idempotency_key]).fetchone():
            query = "SELECT * FROM balances WHERE id = ? AND customer_id = ?"
            order = db.execute(query, [order_id, customer_of(ctx)]).fetchone()
            if order is None:
                raise ToolError(f"The customer has no order {order_id}.")
            if cents > (left := order["paid_cents"] - order["refunded_cents"]):
                raise ToolError(f"Only {left} cents of that order are left to refund.")
            db.execute("INSERT INTO refunds VALUES (?, ?, ?)", [ctx.idempotency_key, order_id, cents])
    return f"Refunded {cents / 100:.2f} dollars on order {order_id}."
