"""A command's side of the embedded stack: hold a home, and start or join its keeper."""

import logging
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from comitia.errors import UnavailableError
from comitia.stack.binary import temporal_binary
from comitia.stack.dev_server import POLL_SECONDS, START_SECONDS, last_words, plain_environment
from comitia.stack.folder import Server, StackFolder, prepare_home
from comitia.stack.locks import is_held, lock, open_lock, unlock

DEFAULT_PORT = 7233
MAX_LOG_BYTES = 5_000_000
STOP_SECONDS = 5
WATCH_SECONDS = 0.5

logger = logging.getLogger(__name__)


@contextmanager
def embedded_server(home: Path, *, keep: bool = False, port: int = DEFAULT_PORT) -> Iterator[Server]:
    """Have the home's Temporal server running for the length of the block.

    Any number of processes share one server. It is restarted on the same port if it or its keeper dies,
    and it stops when the last of them leaves or is killed.

    Args:
        home: The folder for the server's database and log.
        keep: Say that this holder stays for the sake of others, which `kept_up` reports.
        port: The port for a new server, if it is free.

    Raises:
        UnavailableError: The server could not be started.
    """
    prepare_home(home)
    folder = StackFolder(home)
    if is_held(folder.holders_lock) and (earlier := folder.recorded(live=False)):
        port = earlier.port  # If their keeper has died, the other holders still expect this port.
    with ExitStack() as held:
        held.callback(_await_stop, folder)
        held.enter_context(_shared(folder.holders_lock))
        server = _join(folder, port)
        if keep:
            held.enter_context(_shared(folder.kept_lock))
        held.enter_context(_replacing_a_dead_keeper(folder, server.port))
        yield server


def running_server(home: Path) -> Server | None:
    """Return the home's server if it is up. This starts nothing, and does not keep it up."""
    return StackFolder(home).recorded(live=True)


def kept_up(home: Path) -> bool:
    """Tell whether a holder with `keep=True`, such as `comitia up`, has the home's server."""
    return is_held(StackFolder(home).kept_lock)


@contextmanager
def _shared(path: Path) -> Iterator[None]:
    with open_lock(path) as file:
        lock(file, shared=True, wait=True)
        try:
            yield
        finally:
            unlock(file)


def _join(folder: StackFolder, port: int) -> Server:
    keeper, offset = None, 0
    deadline = time.monotonic() + 2 * START_SECONDS
    while (server := folder.recorded(live=True)) is None:
        if keeper is None and (keeper := _start_keeper(folder, port)):
            deadline = time.monotonic() + 2 * START_SECONDS  # A download may have come first.
            offset = folder.log.stat().st_size
        if (keeper and keeper.returncode is not None) or time.monotonic() > deadline:
            raise UnavailableError(
                f"The embedded Temporal server did not start. Mend the cause below, or set TEMPORAL_ADDRESS "
                f"to use another server. Its log, {folder.log}, ends:\n{last_words(folder.log, offset)}"
            )
        time.sleep(POLL_SECONDS)
    return server


def _start_keeper(folder: StackFolder, port: int) -> subprocess.Popen[bytes] | None:
    """Start a keeper, unless the home has one, be it starting, serving or stopping."""
    with open_lock(folder.keeper_lock) as only_keeper:
        if not lock(only_keeper):
            return None
        binary = temporal_binary()
        if folder.log.exists() and folder.log.stat().st_size > MAX_LOG_BYTES:
            folder.log.replace(folder.log.with_suffix(".old.log"))
        with folder.log.open("ab") as log:
            keeper = subprocess.Popen(
                [sys.executable, "-m", "comitia.stack.keeper", folder.home, binary, str(port)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=folder.path,
                env=plain_environment() | {"PYTHONPATH": str(Path(__file__).parents[2])},
                pass_fds=[only_keeper.fileno()],
                start_new_session=True,
            )
    threading.Thread(target=keeper.wait, name="reap-keeper", daemon=True).start()
    return keeper


@contextmanager
def _replacing_a_dead_keeper(folder: StackFolder, port: int) -> Iterator[None]:
    leaving = threading.Event()

    def watch() -> None:
        pause = WATCH_SECONDS
        while not leaving.wait(pause):
            try:
                if folder.recorded(live=True):
                    pause = WATCH_SECONDS
                elif _start_keeper(folder, port):
                    pause = min(2 * pause, 30)
            except (OSError, UnavailableError) as error:
                logger.warning("The embedded Temporal server will not be restarted if it stops: %s", error)
                return

    watcher = threading.Thread(target=watch, name="watch-keeper", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        leaving.set()
        watcher.join()


def _await_stop(folder: StackFolder) -> None:
    """If nobody else holds the home, wait for the keeper to exit, so that nothing is left running."""
    deadline = time.monotonic() + STOP_SECONDS
    while is_held(folder.keeper_lock) and not is_held(folder.holders_lock) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
