"""Temporal's dev server as a child process that cannot outlive its owner."""

import os
import re
import socket
import subprocess
import time
from pathlib import Path
from typing import Self

from comitia.errors import UnavailableError
from comitia.stack.binary import temporal_binary
from comitia.stack.folder import HOST
from comitia.stack.locks import lock, open_lock

START_SECONDS = 90
POLL_SECONDS = 0.02
SEARCH_ATTRIBUTES = ("ComitiaSquad", "ComitiaStatus", "ComitiaRunId")
DYNAMIC_CONFIG = {
    "system.enableActivityEagerExecution": "true",
    # The default of 20 polls a second makes each task of a fan-out wait for the next poll.
    "history.transferProcessorMaxPollRPS": "1000",
    # A workflow is deleted only after the next such checkpoint, which by default keeps an erasure 30 seconds.
    "history.transferProcessorUpdateAckInterval": '"1s"',
    # By default no timer fires within a second, to allow for the clocks of several machines.
    "history.timerProcessorMaxTimeShift": '"250ms"',
    # Partitions spread a queue over machines; on one, they only add forwarding.
    "matching.numTaskqueueReadPartitions": "1",
    "matching.numTaskqueueWritePartitions": "1",
    # Without it a fairness key changes nothing.
    "matching.enableFairness": "true",
    "frontend.enableServerVersionCheck": "false",
}
PRAGMAS = ("journal_mode=WAL", "synchronous=FULL")

# The server replaces this shell, and leaves a subshell reading a pipe from the owner. However the owner
# dies, the pipe closes, and the subshell kills their process group.
_TETHER = 'exec 3<&0; (read _ <&3; kill -s KILL 0) & exec "$@" </dev/null 3<&-'


def free_port(preferred: int = 0) -> int:
    """Return the preferred port if it is free on loopback, or else any free one."""
    with socket.socket() as probe:
        # As for the server itself, connections that linger from an earlier one are no obstacle.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, preferred))
        except (OSError, OverflowError):
            probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def plain_environment() -> dict[str, str]:
    """Return the few variables that a long-lived child needs, and so no key or password."""
    names = ("PATH", "HOME", "TMPDIR", "TZ", "LANG", "LC_ALL", "LD_LIBRARY_PATH")
    return {name: os.environ[name] for name in names if name in os.environ}


def last_words(log: Path, offset: int) -> str:
    """Return the last few lines that a log gained after `offset`."""
    return "\n".join(line[:300] for line in _read_from(log, offset).strip().splitlines()[-5:])


def _read_from(log: Path, offset: int) -> str:
    with log.open("rb") as file:
        file.seek(offset)
        return file.read().decode(errors="replace")


class DevServer:
    """`temporal server start-dev` on a database file and a loopback port. Also a context manager.

    Args:
        database: The SQLite file, which keeps workflows from one start to the next.
        port: By default, any free one. It stays the same across restarts.
        ui_port: The preferred port of the web UI, or 0 for any. By default there is no UI.
        log: By default, beside the database.
        binary: By default, `temporal_binary()`.
    """

    def __init__(
        self,
        database: Path,
        port: int | None = None,
        *,
        ui_port: int | None = None,
        log: Path | None = None,
        binary: Path | None = None,
    ) -> None:
        self.database = database
        self.port = port or free_port()
        self.ui_port = ui_port
        self.log = log or database.with_suffix(".log")
        self._binary = binary or temporal_binary()
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()

    @property
    def address(self) -> str:
        """The `host:port` for a Temporal client."""
        return f"{HOST}:{self.port}"

    @property
    def pid(self) -> int | None:
        """The server's process id, or None if it is not running."""
        return self._process.pid if self._process and self._process.poll() is None else None

    def start(self) -> None:
        """Start the server, unless it is running, and wait until it is ready.

        Raises:
            UnavailableError: It exited or hung. The message ends with what it logged.
        """
        if self.pid:
            return
        self.kill()
        deadline = time.monotonic() + START_SECONDS
        self.database.parent.mkdir(parents=True, exist_ok=True)
        with open_lock(self.database.with_suffix(".lock")) as in_use, self.log.open("ab") as log:
            # The server inherits this lock, so the next one waits until it is really gone.
            while not lock(in_use):
                if time.monotonic() > deadline:
                    raise UnavailableError(
                        f"Another Temporal server is using {self.database}. Stop it first."
                    )
                time.sleep(POLL_SECONDS)
            offset = log.tell()
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _TETHER, "sh", *self._command()],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=plain_environment(),
                pass_fds=[in_use.fileno()],
                start_new_session=True,
            )
        try:
            self._await_banner(offset, deadline)
        except BaseException:
            self.kill()
            raise

    def kill(self) -> None:
        """End the server at once. It loses nothing: what it acknowledged is already in the database."""
        if process := self._process:
            self._process = None
            process.kill()
            process.communicate()

    def restart(self) -> None:
        """Kill the server, and start it again on the same file and port."""
        self.kill()
        self.start()

    def _command(self) -> list[str]:
        command = [str(self._binary), "server", "start-dev", f"--db-filename={self.database}"]
        command += [f"--ip={HOST}", f"--port={self.port}", "--log-level=error"]
        if self.ui_port is None:
            command.append("--headless")
        else:
            self.ui_port = free_port(self.ui_port)
            command.append(f"--ui-port={self.ui_port}")
        command += [f"--sqlite-pragma={pragma}" for pragma in PRAGMAS]
        command += [f"--search-attribute={name}=Keyword" for name in SEARCH_ATTRIBUTES]
        return command + [f"--dynamic-config-value={key}={value}" for key, value in DYNAMIC_CONFIG.items()]

    def _await_banner(self, offset: int, deadline: float) -> None:
        # An open port proves less: it could be another server's, and search attributes come later.
        banner = re.compile(rf"Server:\s+\S+:{self.port}\b")
        while not banner.search(_read_from(self.log, offset)):
            if not self.pid or time.monotonic() > deadline:
                raise UnavailableError(
                    f"Temporal's dev server did not start. Its log, {self.log}, ends:\n"
                    f"{last_words(self.log, offset)}"
                )
            time.sleep(POLL_SECONDS)
