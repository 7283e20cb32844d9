"""Finding Temporal's CLI, which contains the dev server."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from comitia.errors import UnavailableError

# The SDK downloads only on the way to starting a server, which prints, so that happens in a child.
_DOWNLOAD = """
import asyncio, sys
from temporalio.testing import WorkflowEnvironment

async def download():
    environment = await WorkflowEnvironment.start_local(download_dest_dir=sys.argv[1])
    await environment.shutdown()

asyncio.run(download())
"""


def temporal_binary() -> Path:
    """Return the `temporal` on PATH, or else the one that Temporal's SDK downloads, once.

    Raises:
        UnavailableError: There is none, and the download failed.
    """
    if found := shutil.which("temporal"):
        return Path(found).absolute()
    from importlib.metadata import version

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "comitia" / f"temporalio-{version('temporalio')}"
    return _downloaded(folder) or _download(folder)


def _downloaded(folder: Path) -> Path | None:
    return next((path for path in folder.glob("temporal*") if path.suffix != ".downloading"), None)


def _download(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-P", "-c", _DOWNLOAD, str(folder)]
        errors = subprocess.run(command, capture_output=True, text=True, errors="replace").stderr
    except OSError as error:
        errors = str(error)
    if binary := _downloaded(folder):
        return binary
    reason = errors.strip().rpartition("\n")[2]
    raise UnavailableError(
        f"Temporal's CLI is not on PATH, and downloading it failed ({reason}). Install it from "
        "https://docs.temporal.io/cli, or set TEMPORAL_ADDRESS to a server that is already running."
    )
