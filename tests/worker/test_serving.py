import os
import subprocess
import sys

# In a process of its own, since the test run has frozen its collector already.
PROGRAM = """
import asyncio, gc, logging, os, signal, sys
from comitia import Agent, Squad, serve

def process():
    loggers = [logging.getLogger(name) for name in (None, "comitia", "temporalio")]
    return (
        (gc.get_freeze_count(), gc.get_threshold(), gc.isenabled()),
        [(logger.level, list(logger.handlers)) for logger in loggers],
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        (dict(os.environ), os.getcwd(), sys.getrecursionlimit(), sys.getswitchinterval()),
    )

async def main():
    before = process()
    async with serve(Squad(name="solo", flow=Agent("writer", "Write."))) as client:
        assert (await client.run("solo", "Go", rehearse=True)).ok
        assert process() == before
    assert process() == before

asyncio.run(main())
"""


def test_serve_leaves_its_host_process_as_it_was(temporal_address, tmp_path):
    environment = os.environ | {"TEMPORAL_ADDRESS": temporal_address, "COMITIA_HOME": str(tmp_path)}
    subprocess.run([sys.executable, "-c", PROGRAM], env=environment, check=True, timeout=120)
