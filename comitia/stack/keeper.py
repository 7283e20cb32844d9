"""The detached process that owns a home's server, for as long as any command holds the home.

It inherits the keeper's lock from the command that starts it, and frees it by exiting.
"""

import os
import sys
import time
from contextlib import suppress
from io import FileIO
from pathlib import Path

from comitia.errors import UnavailableError
from comitia.stack.dev_server import DevServer, free_port
from comitia.stack.folder import Server, StackFolder
from comitia.stack.locks import lock, open_lock

POLL_SECONDS = 0.05
RESTART_PAUSE_SECONDS = 1
UI_PORT_OFFSET = 1_000


def keep(folder: StackFolder, binary: Path, port: int) -> None:
    """Run the server, restarting it if it dies, until no command holds the home."""
    # Opened once, so that the keeper still sees its holders leave if the home is deleted under them.
    with open_lock(folder.holders_lock) as holders:
        server = _start(folder, binary, port)
        address = _publish(folder, server)
        while not lock(holders):
            if server.pid:
                time.sleep(POLL_SECONDS)
                continue
            address.close()
            try:
                server.start()
            except UnavailableError:
                time.sleep(RESTART_PAUSE_SECONDS)
            else:
                address = _publish(folder, server)
        # A command that arrives now waits for the holders' lock, and then finds no address to join.
        address.close()
    server.kill()


def _start(folder: StackFolder, binary: Path, preferred: int) -> DevServer:
    def start_on(port: int) -> DevServer:
        server = DevServer(
            folder.database, port, ui_port=port + UI_PORT_OFFSET, log=folder.log, binary=binary
        )
        server.start()
        return server

    # Another home's keeper may take the same free port in the same moment.
    with suppress(UnavailableError):
        return start_on(free_port(preferred))
    return start_on(free_port())


def _publish(folder: StackFolder, server: DevServer) -> FileIO:
    return folder.publish(Server(server.port, server.ui_port or 0, os.getpid(), server.pid or 0))


if __name__ == "__main__":
    try:
        keep(StackFolder(Path(sys.argv[1])), Path(sys.argv[2]), int(sys.argv[3]))
    except UnavailableError:
        sys.exit(1)  # The server has put the reason in the log.
