"""Runs a flow's code in a thread of its own, where it can hold up nothing else and can be stopped."""

import asyncio
import ctypes
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from itertools import count
from types import FrameType
from typing import Any, NoReturn

from comitia.activities.flows.places import is_users, place_among
from comitia.squad.flow_function import FlowFunction
from comitia.squad.tools.tool import on_direct_call

_LOOK_SECONDS = 0.1
_POLITE_TRIES = 10


class FlowStopped(BaseException):
    """Unwinds a flow's code. Catching it changes nothing, because the flow's end is already settled."""


class _NoLoop:
    """Stands where asyncio looks for its event loop, so that whatever needs one is refused by name."""

    def __init__(self, refuse: Callable[[str], NoReturn]) -> None:
        self._refuse = refuse

    def __getattr__(self, name: str) -> NoReturn:
        self._refuse(AWAITS_SOMETHING_ELSE)


AWAITS_SOMETHING_ELSE = (
    "awaits something other than its run. Put that work in a tool, and await run.step(TOOL). "
    "In place of asyncio's own, use run.sleep, run.gather and run.race."
)


class FlowThread:
    """One stretch of a flow's code.

    Args:
        refuse: Ends the flow over a mistake that its code is making.
    """

    def __init__(self, function: FlowFunction[Any], refuse: Callable[[str], NoReturn]) -> None:
        self._function, self._refuse = function, refuse
        self._lock = threading.Lock()
        self._is_over = False

    async def run(self, work: Callable[[], None], is_overdue: Callable[[], bool]) -> str | None:
        """Do the work. If it has to be stopped, return the place in the user's code where it stood."""
        loop = asyncio.get_running_loop()
        done: asyncio.Future[BaseException | None] = loop.create_future()

        def report(error: BaseException | None) -> None:
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(done.set_result, error)

        thread = threading.Thread(
            target=copy_context().run, args=(self._live, work, report), name="comitia-flow", daemon=True
        )
        thread.start()
        try:
            while not (await asyncio.wait([done], timeout=_LOOK_SECONDS))[0]:
                if not self._is_over and is_overdue():
                    frame = sys._current_frames().get(thread.ident or 0)
                    return place_among(traceback.walk_stack(frame) if frame else (), self._function)
        finally:
            if not done.done():
                threading.Thread(target=self._stop, args=(thread,), daemon=True).start()
        if error := done.result():
            raise error
        return None

    def _live(self, work: Callable[[], None], report: Callable[[BaseException | None], None]) -> None:
        bug: Exception | None = None
        with suppress(FlowStopped):
            asyncio._set_running_loop(_NoLoop(self._refuse))  # type: ignore[arg-type]
            on_direct_call.set(self._refuse_tool)
            try:
                work()
            except Exception as error:
                bug = error
            finally:
                with self._lock:
                    self._is_over = True
        report(bug)

    def _refuse_tool(self, name: str) -> NoReturn:
        self._refuse(
            f"calls the tool '{name}' itself, which would pass its gate and act again on every pass. "
            f"List it in uses, and write: await run.step('{name}', …)."
        )

    def _stop(self, thread: threading.Thread) -> None:
        """Raise an error in the thread until it ends. A blocking call meets it when it returns."""
        for tries in count():
            thread.join(_LOOK_SECONDS if tries < 2 * _POLITE_TRIES else 10 * _LOOK_SECONDS)
            # Under the lock the thread cannot end, so its id cannot have passed to another.
            with self._lock:
                if self._is_over or not thread.is_alive():
                    return
                error = FlowStopped if tries < _POLITE_TRIES else self._parking_error()
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(thread.ident or 0), ctypes.py_object(error)
                )

    def _parking_error(self) -> type[BaseException]:
        """Make an error for a loop that swallows every other, which puts it to sleep at its next line."""
        function = self._function

        def park(*_: object) -> NoReturn:
            self._is_over = True
            while True:
                time.sleep(3600)

        class Parking(FlowStopped):
            def __init__(self) -> None:
                sys.settrace(lambda *_: None)
                frame: FrameType | None = sys._getframe()
                while frame := frame and frame.f_back:
                    # Only the user's own lines are sure to hold no lock of a library's.
                    if is_users(frame, function):
                        frame.f_trace = park

        return Parking
