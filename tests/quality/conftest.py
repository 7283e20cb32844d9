import json
from contextlib import closing

import pytest

from comitia.cli import invoke
from comitia.settings import Settings
from comitia.store.database import Store


@pytest.fixture
def store(either_database_url, tmp_path, monkeypatch):
    if either_database_url:
        monkeypatch.setenv("COMITIA_DATABASE_URL", either_database_url)
    monkeypatch.setenv("COMITIA_HOME", str(tmp_path / "comitia-home"))
    with closing(Store(Settings.load())) as opened:
        yield opened


@pytest.fixture
def db(store):
    with store.writing() as connection:
        yield connection


@pytest.fixture
def cli(capsys):
    def run(*arguments, code=0):
        capsys.readouterr()
        exited = invoke([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert exited == code, printed
        if "--json" in arguments:
            return json.loads(printed.out)
        return printed.err if code == 2 else printed.out

    return run


@pytest.fixture
def live(comitia, model, monkeypatch, tmp_path):
    """Point commands at the test's Temporal server, model and store."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COMITIA_HOME", str(comitia.settings.home))
    monkeypatch.setenv("COMITIA_HEARTBEAT_TIMEOUT", "15")
    monkeypatch.setenv("TEMPORAL_ADDRESS", comitia.address)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "scripted")
