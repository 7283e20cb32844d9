"""The embedded stack, with real keepers and real servers."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.common import SearchAttributeKey, SearchAttributePair, TypedSearchAttributes

from comitia.errors import InputError, UnavailableError
from comitia.stack import DevServer, embedded_server, free_port, kept_up, running_server, temporal_binary
from comitia.stack.folder import StackFolder
from comitia.stack.locks import lock, open_lock

HOLDER = """
import sys
from pathlib import Path
from comitia.stack import embedded_server

with embedded_server(Path(sys.argv[1]), keep=sys.argv[2] == "True", port=int(sys.argv[3])) as server:
    print(server.address, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def home(tmp_path):
    return tmp_path / "a home, é"


@pytest.fixture
def hold(home):
    """Start a process that holds the home until its input closes."""
    holders = []

    def start(keep=False):
        command = [sys.executable, "-c", HOLDER, home, str(keep), str(free_port())]
        holders.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        return holders[-1]

    yield start
    for holder in holders:
        with holder:
            holder.kill()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def ps(pid, *options):
    return subprocess.run(["ps", *options, "-p", str(pid)], capture_output=True, text=True).stdout.strip()


def alive(pid):
    return ps(pid, "-o", "stat=")[:1] not in ("", "Z")


def gone(server):
    return not alive(server.server_pid) and not alive(server.keeper_pid)


def taken(port):
    """A process shows as dead a moment before its last thread lets go of its port."""
    with contextlib.suppress(OSError):
        return socket.create_server(("127.0.0.1", port))


def successor(home, server):
    return eventually(
        lambda: (found := running_server(home)) and found.server_pid != server.server_pid and found
    )


async def start_workflow(address):
    names = ("ComitiaSquad", "ComitiaStatus", "ComitiaRunId")
    pairs = [SearchAttributePair(SearchAttributeKey.for_keyword(name), "x") for name in names]
    client = await Client.connect(address)
    await client.start_workflow("W", id="w", task_queue="q", search_attributes=TypedSearchAttributes(pairs))


async def workflow_status(address):
    client = await Client.connect(address)
    return (await client.get_workflow_handle("w").describe()).status


async def test_a_workflow_outlives_its_command_and_nothing_else_does(home, monkeypatch, capfd):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-secret")
    port = free_port()
    with embedded_server(home, port=port) as first:
        assert (first.address, running_server(home), kept_up(home)) == (f"127.0.0.1:{port}", first, False)
        await start_workflow(first.address)
        for pid in (first.keeper_pid, first.server_pid):
            with_environment = ps(pid, "eww")
            assert "PATH=" in with_environment
            assert "sk-secret" not in with_environment
    assert running_server(home) is None
    assert not alive(first.server_pid)
    assert (home / ".gitignore").read_text() == "*\n"

    with socket.create_server(("127.0.0.1", port)), embedded_server(home, port=port) as second:
        assert second.port != port
        assert await workflow_status(second.address) == WorkflowExecutionStatus.RUNNING
    assert capfd.readouterr() == ("", "")


def test_commands_at_once_share_a_server_until_the_last_is_killed(home, hold):
    holders = [hold(), hold(), hold(keep=True)]
    addresses = {holder.stdout.readline().strip() for holder in holders}
    server = running_server(home)
    assert addresses == {server.address}
    assert kept_up(home)

    holders[0].communicate()
    holders[2].kill()
    holders[2].wait()
    assert (running_server(home), kept_up(home)) == (server, False)
    holders[1].kill()
    eventually(lambda: gone(server))
    assert running_server(home) is None


async def test_a_killed_server_or_keeper_is_replaced_on_the_same_port(home):
    with embedded_server(home, port=free_port()) as first:
        await start_workflow(first.address)
        os.kill(first.server_pid, signal.SIGKILL)
        second = successor(home, first)
        os.kill(second.keeper_pid, signal.SIGKILL)
        third = successor(home, second)
        assert gone(second)
        assert first.address == second.address == third.address
        assert await workflow_status(first.address) == WorkflowExecutionStatus.RUNNING
    eventually(lambda: gone(third))


def test_killing_the_keeper_and_its_holder_orphans_nothing_and_leaves_no_live_address(home, hold):
    holder = hold(keep=True)
    holder.stdout.readline()
    server = running_server(home)
    os.kill(server.keeper_pid, signal.SIGSTOP)
    holder.kill()
    holder.wait()
    os.kill(server.keeper_pid, signal.SIGKILL)
    eventually(lambda: gone(server))

    # The files are now as a reboot leaves them, and a stranger has the port.
    with eventually(lambda: taken(server.port)):
        assert json.loads((home / "temporal/address.json").read_text())["port"] == server.port
        assert (running_server(home), kept_up(home)) == (None, False)
        assert hold().stdout.readline().strip() == running_server(home).address != server.address


def test_a_command_waits_for_a_stopping_keeper_and_then_starts_its_own(home, hold):
    folder = StackFolder(home)
    folder.path.mkdir(parents=True)
    with open_lock(folder.keeper_lock) as stopping_keeper:
        assert lock(stopping_keeper)
        holder = hold()
        eventually(folder.holders_lock.exists)
        time.sleep(0.3)
        assert not folder.log.exists()
    assert holder.stdout.readline().strip() == running_server(home).address


def test_looking_at_a_home_creates_nothing(home):
    assert (running_server(home), kept_up(home), home.exists()) == (None, False, False)


def test_a_server_that_cannot_start_is_reported_with_its_own_words(home):
    folder = StackFolder(home)
    folder.path.mkdir(parents=True)
    folder.database.write_bytes(b"not SQLite" * 100)
    with pytest.raises(UnavailableError, match="not a database"), embedded_server(home, port=free_port()):
        pass
    assert folder.database.read_bytes() == b"not SQLite" * 100


def test_a_home_that_is_a_file_names_the_setting(home):
    home.write_text("")
    with pytest.raises(InputError, match="COMITIA_HOME"), embedded_server(home, port=free_port()):
        pass


async def test_a_dev_server_keeps_its_workflows_over_a_restart(tmp_path):
    with DevServer(tmp_path / "temporal.db") as server:
        await start_workflow(server.address)
        before = server.pid
        server.restart()
        assert not alive(before)
        assert await workflow_status(server.address) == WorkflowExecutionStatus.RUNNING
    assert server.pid is None


def test_without_a_binary_the_sdk_downloads_one_once_or_the_error_says_what_to_do(tmp_path, monkeypatch):
    sdk = tmp_path / "temporalio"
    sdk.mkdir()
    (sdk / "__init__.py").touch()
    for name in ("PATH", "PYTHONPATH", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))

    def sdk_does(action):
        (sdk / "testing.py").write_text(
            f"class WorkflowEnvironment:\n    async def start_local(download_dest_dir):\n        {action}\n"
        )

    sdk_does("raise RuntimeError('no network')")
    with pytest.raises(UnavailableError, match=r"no network.*TEMPORAL_ADDRESS"):
        temporal_binary()
    sdk_does("open(download_dest_dir + '/temporal-sdk-python-1.0', 'w').close()")
    binary = temporal_binary()
    sdk_does("raise RuntimeError('asked again')")
    assert temporal_binary() == binary == next(Path(tmp_path).glob("comitia/*/temporal-sdk-python-1.0"))
