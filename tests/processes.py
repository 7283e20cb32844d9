"""Workers in processes of their own, for tests that kill them."""

import asyncio
import os
import subprocess
import sys
import time

_WORKER = """
import asyncio, sys
from comitia import load_squads, serve

async def main():
    squads = load_squads(sys.argv[2:]) if sys.argv[2:] else []
    async with serve(*squads, task_queue=sys.argv[1]):
        print("ready", flush=True)
        await asyncio.Event().wait()

asyncio.run(main())
"""


def environment(comitia, **variables):
    """Return the environment in which a process uses the test's server, store and model."""
    return {
        **os.environ,
        "TEMPORAL_ADDRESS": comitia.address,
        "COMITIA_HOME": str(comitia.settings.home),
        "COMITIA_HEARTBEAT_TIMEOUT": "3",
        "ANTHROPIC_BASE_URL": comitia.model.url,
        "ANTHROPIC_API_KEY": "scripted",
        **variables,
    }


class WorkerProcess:
    """Serves squad files on the test's task queue. Use it with `async with`."""

    def __init__(self, comitia, *files, **variables):
        self._command = [sys.executable, "-c", _WORKER, comitia.task_queue, *map(str, files)]
        self._environment = environment(comitia, **variables)
        self.process = None

    async def __aenter__(self):
        self.process = subprocess.Popen(
            self._command, env=self._environment, stdout=subprocess.PIPE, text=True
        )
        line = await asyncio.to_thread(self.process.stdout.readline)
        assert line == "ready\n", "The worker did not start."
        return self

    async def __aexit__(self, *exception):
        self.kill()

    def kill(self):
        """Send SIGKILL, and wait until the process is gone."""
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()


async def eventually(probe, timeout=90):
    """Return the first true value of a function, sync or async."""
    deadline = time.monotonic() + timeout
    while True:
        value = probe()
        if value := await value if asyncio.iscoroutine(value) else value:
            return value
        assert time.monotonic() < deadline, "It did not happen in time."
        await asyncio.sleep(0.05)
