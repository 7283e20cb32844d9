"""Start and call the child process that runs the models.

Importing PyTorch holds the interpreter's lock for seconds at a time, which would stop a worker's heartbeats
and every run on it. A call is one line of JSON, and so is its answer.
"""

import atexit
import contextlib
import json
import os
import subprocess
import sys
import threading
from typing import Any

from comitia import errors


class ModelProcess:
    def __init__(self) -> None:
        self._forget()
        atexit.register(self._stop)
        # A forked copy must not share the pipes.
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._turn = threading.Lock()
        self._queue = threading.Lock()

    @property
    def pid(self) -> int | None:
        return self._child.pid if self._child else None

    def call(self, kind: str, model: str, method: str, *arguments: object) -> Any:
        request = json.dumps([kind, model, method, arguments]).encode() + b"\n"
        # Without the queue, an ingestion would take the turn again before a waiting search could.
        with self._queue:
            self._turn.acquire()
        try:
            # A process that was killed since the last call is replaced, and the call made again.
            line = self._exchange(request) or self._exchange(request)
        finally:
            self._turn.release()
        if not line:
            raise errors.UnavailableError(
                f"The process that runs the model '{model}' ended twice. Check that 2 GB of memory is free."
            )
        answer = json.loads(line)
        if "error" in answer:
            raise getattr(errors, answer["error"])(answer["message"])
        return answer["result"]

    def _exchange(self, request: bytes) -> bytes | None:
        child = self._child = self._child or subprocess.Popen(
            [sys.executable, "-P", "-m", "comitia.memory.models.inference"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        )
        assert child.stdin and child.stdout
        line = b""
        try:
            with contextlib.suppress(BrokenPipeError):
                child.stdin.write(request)
                child.stdin.flush()
                line = child.stdout.readline()
        finally:
            # After an interruption too, or the next call would get this one's answer.
            if not line.endswith(b"\n"):
                self._stop()
        return line if line.endswith(b"\n") else None

    def _stop(self) -> None:
        child, self._child = self._child, None
        if child:
            with contextlib.suppress(BrokenPipeError), child:
                child.kill()


MODEL_PROCESS = ModelProcess()
