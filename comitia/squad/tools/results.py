"""Brings what a tool returns to an end, so that all of its work is done before its result is recorded."""

import inspect
from collections import abc
from collections.abc import Awaitable, Callable
from itertools import islice
from typing import Any, get_args, get_origin

_MOST_YIELDED = 1_000_000
_YIELDING = (
    abc.Iterator,
    abc.Generator,
    abc.Iterable,
    abc.AsyncIterator,
    abc.AsyncGenerator,
    abc.AsyncIterable,
)


async def gathered(result: Any, off_loop: Callable[..., Awaitable[Any]]) -> Any:
    """Await a result for as long as it is awaitable, and turn an iterator into a list."""
    while inspect.isawaitable(result):
        result = await result
    if isinstance(result, abc.AsyncIterator):
        items = []
        async for item in result:
            items.append(item)
            if len(items) > _MOST_YIELDED:
                break
    elif isinstance(result, abc.Iterator):
        items = await off_loop(list, islice(result, _MOST_YIELDED + 1))
    else:
        return result
    if len(items) > _MOST_YIELDED:
        raise ValueError(f"It yielded more than {_MOST_YIELDED:,} items. Have it return a page at a time.")
    return items


def result_type(annotation: Any) -> Any:
    """Return the type of what `gathered` gives for a function with this return annotation."""
    kind, inner = get_origin(annotation) or annotation, get_args(annotation) or (Any,)
    if kind in (abc.Awaitable, abc.Coroutine):
        return result_type(inner[-1])
    return list[inner[0]] if kind in _YIELDING else annotation  # type: ignore[valid-type]
