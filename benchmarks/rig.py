"""What the Temporal benchmarks share: a server, a model double and processes that use them."""

import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from comitia.stack import DevServer
from comitia.testing import ScriptedModel

ROOT = Path(__file__).parent.parent

_WORKER = """
import asyncio, sys
from comitia import load_squads, serve
from comitia.worker.serving import tune_collector

async def main():
    async with serve(*load_squads(sys.argv[1:]), task_queue="comitia"):
        tune_collector()
        print("ready", flush=True)
        await asyncio.Event().wait()

asyncio.run(main())
"""


@dataclass
class Rig:
    folder: Path
    server: DevServer
    model: ScriptedModel
    cleanup: ExitStack

    def spawn(self, *arguments: str, **options: object) -> subprocess.Popen:
        """Start Python, to be killed when the benchmark ends."""
        with (self.folder / "processes.log").open("a") as log:
            process = subprocess.Popen(
                [sys.executable, *arguments],
                cwd=ROOT,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                **options,
            )
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.kill)
        return process

    def line_from(self, process: subprocess.Popen) -> str:
        """Return a process's next line, or fail with its log if it has died."""
        if line := process.stdout.readline():
            return line
        raise SystemExit((self.folder / "processes.log").read_text()[-4000:])

    def worker(self, *squad_files: Path) -> subprocess.Popen:
        """Start a worker on the default task queue, and return it once it polls."""
        process = self.spawn("-c", _WORKER, *map(str, squad_files))
        self.line_from(process)
        # Temporal's core logs to standard output, and would block once the pipe is full.
        log = self.cleanup.enter_context((self.folder / "processes.log").open("a", buffering=1))
        threading.Thread(target=log.writelines, args=[process.stdout], daemon=True).start()
        return process

    def write(self, name: str, text: str) -> Path:
        (self.folder / name).write_text(text)
        return self.folder / name


@contextmanager
def rig(*, record: bool = False) -> Iterator[Rig]:
    """Start the embedded stack's server and a model double, and point the environment at them."""
    os.environ["PATH"] = os.pathsep.join([str(ROOT / ".tools" / "bin"), os.environ["PATH"]])
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        server = cleanup.enter_context(DevServer(folder / "temporal.db"))
        model = cleanup.enter_context(ScriptedModel(record=record))
        os.environ.update(
            TEMPORAL_ADDRESS=server.address,
            COMITIA_HOME=str(folder / "home"),
            # As on the embedded server.
            COMITIA_HEARTBEAT_TIMEOUT="3",
            ANTHROPIC_BASE_URL=model.url,
            ANTHROPIC_API_KEY="scripted",
        )
        yield Rig(folder, server, model, cleanup)


def peak_megabytes(process: subprocess.Popen) -> float:
    """Return a live process's peak resident memory. Linux only."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024
