"""The files through which commands and their keeper find each other."""

import json
from dataclasses import asdict, dataclass
from io import FileIO
from pathlib import Path

from comitia.errors import InputError
from comitia.stack.locks import lock

HOST = "127.0.0.1"


@dataclass(frozen=True)
class Server:
    """Where a home's Temporal server listens."""

    port: int
    ui_port: int
    keeper_pid: int
    server_pid: int

    @property
    def address(self) -> str:
        """The `host:port` for a Temporal client."""
        return f"{HOST}:{self.port}"

    @property
    def ui_url(self) -> str:
        """The address of Temporal's web UI."""
        return f"http://{HOST}:{self.ui_port}"


def prepare_home(home: Path) -> None:
    """Create a home, private to its user and ignored by git."""
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (ignore := home / ".gitignore").exists():
            ignore.write_text("*\n")
        StackFolder(home).path.mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Comitia cannot keep its data in {home}: {error.strerror}. "
            "Set COMITIA_HOME to a folder that you can write to."
        ) from error


class StackFolder:
    """The stack's part of a home."""

    def __init__(self, home: Path) -> None:
        self.home = home.absolute()
        self.path = self.home / "temporal"
        self.database = self.path / "temporal.db"
        self.log = self.path / "temporal.log"
        self.holders_lock = self.path / "holders.lock"  # Shared by every command that needs the server.
        self.kept_lock = self.path / "kept.lock"  # Shared by those that keep it up for others.
        self.keeper_lock = self.path / "keeper.lock"
        self._address = self.path / "address.json"

    def publish(self, server: Server) -> FileIO:
        """Record the address. It counts as live only while the returned file stays open."""
        draft = self._address.with_suffix(".draft")
        file = FileIO(draft, "w")
        lock(file, wait=True)
        file.write(json.dumps({"address": server.address, **asdict(server)}).encode())
        draft.replace(self._address)
        return file

    def recorded(self, *, live: bool) -> Server | None:
        """Return the last recorded address; with `live`, only if its keeper still stands behind it."""
        try:
            with FileIO(self._address) as file:
                if live and lock(file, shared=True):
                    return None
                record = json.load(file)
            return Server(record["port"], record["ui_port"], record["keeper_pid"], record["server_pid"])
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError):
            return None
