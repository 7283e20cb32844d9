"""The store and the client, opened for the length of one command."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from comitia.starter import Client

T = TypeVar("T")


@contextmanager
def database(*, writing: bool = False) -> Iterator["Connection"]:
    """Give a connection to the store that the environment names."""
    from comitia.settings import Settings
    from comitia.store.database import Store

    with closing(Store(Settings.load())) as store, store.writing() if writing else store.reading() as db:
        yield db


def with_client(work: "Callable[[Client], Awaitable[T]]") -> T:
    """Open a client, do some work with it, and return the result."""
    from comitia.starter import connect

    async def connected() -> T:
        async with connect() as client:
            return await work(client)

    return asyncio.run(connected())
