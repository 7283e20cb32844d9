"""Records the histories of the home's open runs as the release takes them to their end."""

import asyncio
import tempfile
from pathlib import Path

from tests.compatibility.home import unpacked
from tests.compatibility.recordings import write_history
from tests.compatibility.visits import VISITS

# The rest of the home's runs take paths that other histories have.
NAMES = ["two-approvers", "budget", "repeat", "chat", "checkpointed-chat"]


async def finish_all(home, target):
    async with home.serve() as client:
        temporal = await client.connection.get()
        for name in NAMES:
            waiting = await temporal.get_workflow_handle(name).describe()
            await VISITS[name](home, client, {})
            history = await temporal.get_workflow_handle(name, run_id=waiting.run_id).fetch_history()
            write_history(target / f"run-{name}.1.json.gz", history)


def record(target, release):
    with (
        tempfile.TemporaryDirectory() as scratch,
        unpacked(release.folder / "home.tar.xz", Path(scratch)) as home,
    ):
        asyncio.run(finish_all(home, target))
