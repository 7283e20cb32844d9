"""Tells whether the code that caught an error named its class.

A flow may go on past a person's no only on purpose. Python does not say which `except` matched, so the lines
that run while the error is being handled are watched for one that mentions the class.
"""

import dis
import sys
from types import FrameType, TracebackType
from typing import Any, Self

from comitia.activities.flows.places import is_users
from comitia.squad.flow_function import FlowFunction


class NamingWatch:
    """Watches this thread while an error is thrown into a coroutine.

    Attributes:
        line: The first line that ran to handle the error, with its frame.
    """

    def __init__(self, error: BaseException, kind: type[BaseException], function: FlowFunction[Any]) -> None:
        self.is_named = False
        self.line: list[tuple[FrameType, int]] = []
        self._error, self._kind, self._function = error, kind, function
        self._has_just_arrived = False
        self._earlier_trace = sys.gettrace()

    def __enter__(self) -> Self:
        sys.settrace(self._trace)
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        sys.settrace(self._earlier_trace)

    def _trace(self, frame: FrameType, event: str, argument: Any) -> Any:
        if not is_users(frame, self._function):
            return None
        if event == "exception" and argument[1] is self._error:
            self.is_named, self._has_just_arrived = False, True
        elif event == "line" and not self.is_named:
            if self._has_just_arrived:
                self.line = [(frame, frame.f_lineno)]
            if self._has_just_arrived or sys.exception() is self._error:
                self.is_named = self._mentions_kind(frame)
            self._has_just_arrived = False
        return self._trace

    def _mentions_kind(self, frame: FrameType) -> bool:
        for instruction in dis.get_instructions(frame.f_code):
            name, line = instruction.argval, instruction.positions and instruction.positions.lineno
            if line == frame.f_lineno and isinstance(name, str) and instruction.opname != "LOAD_CONST":
                held = frame.f_locals.get(name, frame.f_globals.get(name))
                among = held if isinstance(held, tuple) else (held,)
                if name == self._kind.__name__ or any(one is self._kind for one in among):
                    return True
        return False
