import asyncio
import json

import pytest

from comitia.cli import invoke
from tests.end_to_end.production.receiver import Receiver
from tests.servers import S3


@pytest.fixture(autouse=True)
def _no_cloud_credentials(monkeypatch):
    """Keys are always set, since an S3 or Bedrock client without any would ask the machine's host."""
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "none")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "none")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_SESSION_TOKEN", "AWS_PROFILE", "AWS_ENDPOINT", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def s3_server():
    with S3() as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    return s3_server


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture
def command(comitia, monkeypatch, capsys):
    """Run a command with --json on the test's server and store, and give its exit code and output."""

    async def run(*words):
        monkeypatch.setenv("TEMPORAL_ADDRESS", comitia.address)
        monkeypatch.setenv("COMITIA_HOME", str(comitia.settings.home))
        if url := comitia.settings.database_url:
            monkeypatch.setenv("COMITIA_DATABASE_URL", url.get_secret_value())
        capsys.readouterr()
        code = await asyncio.to_thread(invoke, [*map(str, words), "--json"])
        return code, json.loads(capsys.readouterr().out)

    return run
