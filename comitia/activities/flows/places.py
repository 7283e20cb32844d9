"""Says where in a user's code something happened."""

import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import FrameType
from typing import Any

from comitia.squad.flow_function import FlowFunction

_LIBRARIES = tuple(
    {
        f"{Path(__file__).parents[2]}{os.sep}",
        "<frozen",
        *map(sysconfig.get_path, ("stdlib", "purelib")),
    }
)


def is_users(frame: FrameType, function: FlowFunction[Any]) -> bool:
    """Tell whether a frame is in the flow's own file, or in any other that is no library's."""
    file = frame.f_code.co_filename
    return file == function.file or not file.startswith(_LIBRARIES)


def place_among(frames: Iterable[tuple[FrameType, int]], function: FlowFunction[Any]) -> str:
    """Name the first of the user's lines among frames that go from the inside out, or else the flow's own."""
    own = ((frame.f_code.co_filename, line) for frame, line in frames if is_users(frame, function))
    file, line = next(own, (function.file, function.line))
    return f"{Path(file).name}, line {line}"


def place_now(function: FlowFunction[Any]) -> str:
    """Name the line that this thread has come from."""
    return place_among(traceback.walk_stack(sys._getframe()), function)


def place_of(error: BaseException, function: FlowFunction[Any]) -> str:
    """Name the line at which an error was raised."""
    return place_among(reversed(list(traceback.walk_tb(error.__traceback__))), function)


def place_of_waiting(coroutine: Any, function: FlowFunction[Any]) -> str:
    """Name the line at which a coroutine is suspended."""
    return place_among(((one.cr_frame, one.cr_frame.f_lineno) for one in suspended_in(coroutine)), function)


def suspended_in(coroutine: Any) -> list[Any]:
    """Return a coroutine that has not ended, and those that it is awaiting, from the inside out."""
    found: list[Any] = []
    while getattr(coroutine, "cr_frame", None):
        found.insert(0, coroutine)
        coroutine = coroutine.cr_await
    return found
