"""File locks that the kernel frees when their holders die, so that none is ever stale.

These are `flock` locks because the stack needs two things of them: many processes can share one, and a
child process can inherit one.
"""

import sys
from io import FileIO
from pathlib import Path

from comitia.errors import UnavailableError


def lock(file: FileIO, *, shared: bool = False, wait: bool = False) -> bool:
    """Lock an open file until it is closed or unlocked. Return False if someone else is in the way."""
    if sys.platform == "win32":
        raise UnavailableError(
            "The embedded Temporal server needs Linux, macOS or WSL. "
            "Run `temporal server start-dev` yourself, and set TEMPORAL_ADDRESS=localhost:7233."
        )
    import fcntl

    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    return True


def unlock(file: FileIO) -> None:
    """Release a lock, even if a forked child still has the file open."""
    import fcntl

    fcntl.flock(file, fcntl.LOCK_UN)


def open_lock(path: Path) -> FileIO:
    """Open a lock file, creating it if need be."""
    return FileIO(path, "a")


def is_held(path: Path) -> bool:
    """Tell whether anyone holds a lock on a file."""
    if not path.exists():
        return False
    # Looking takes the lock for an instant, so those who look take turns, or they would see each other.
    with open_lock(path.with_name("looking.lock")) as turn:
        lock(turn, wait=True)
        with open_lock(path) as file:
            return not lock(file)
