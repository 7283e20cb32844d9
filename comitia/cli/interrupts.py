"""Ctrl-C and SIGTERM: the first lets calls in flight finish, and a second leaves at once."""

import asyncio
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from comitia.cli.output import ExitCode

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def on_interrupt(stop: Callable[[], object]) -> Iterator[None]:
    """Call `stop` on the event loop at the first signal."""
    loop, is_stopping = asyncio.get_running_loop(), False

    def handle(*_: object) -> None:
        nonlocal is_stopping
        if is_stopping:
            # A tool's thread cannot be stopped, and an ordinary exit would wait for it.
            os._exit(ExitCode.INTERRUPTED)
        is_stopping = True
        loop.call_soon_threadsafe(stop)

    is_main = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.signal(number, handle) for number in _SIGNALS if is_main}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
