"""Removes from a SQLite file the bytes of rows that were deleted or replaced."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

from comitia.errors import UnavailableError

_PATIENCE_SECONDS = 60


def scrub(path: Path) -> None:
    """Rewrite a database and empty its write-ahead log. Others may have it open, and wait meanwhile.

    Raises:
        UnavailableError: The disk is full, or a reader holds on to the old pages.
    """
    deadline = time.monotonic() + _PATIENCE_SECONDS
    try:
        with closing(sqlite3.connect(path, timeout=_PATIENCE_SECONDS, isolation_level=None)) as db:
            db.execute("VACUUM")
            while db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() > deadline:
                    raise UnavailableError(f"Another process keeps reading {path}. Stop it for a moment.")
                time.sleep(0.1)
    except sqlite3.DatabaseError as error:
        raise UnavailableError(f"{path} could not be rewritten ({error}). Check the free space.") from None


def scrub_temporal(path: Path, history_ids: list[str]) -> None:
    """Scrub the dev server's database once these histories' events are gone, which are deleted last."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with closing(sqlite3.connect(path, timeout=_PATIENCE_SECONDS, isolation_level=None)) as db:
        for history_id in history_ids:
            tree = [bytes.fromhex(history_id.replace("-", ""))]
            while db.execute("SELECT count(*) FROM history_tree WHERE tree_id = ?", tree).fetchone()[0]:
                if time.monotonic() > deadline:
                    raise UnavailableError("The embedded Temporal server is still deleting their events.")
                time.sleep(0.1)
    scrub(path)
