import gc
import os
from pathlib import Path

import pytest
from pydantic import SecretStr

from tests.servers import Postgres

ROOT = Path(__file__).parent.parent
os.environ["PATH"] = os.pathsep.join([str(ROOT / ".tools" / "bin"), os.environ["PATH"]])

# Only `make test-live` uses this.
_USERS_KEY = os.environ.get("ANTHROPIC_API_KEY")
# No other test may reach a paid model, and none a developer's own servers.
for name in list(os.environ):
    if name.startswith(("ANTHROPIC_", "TEMPORAL_", "COMITIA_", "QDRANT_", "NEO4J_", "OTEL_")):
        del os.environ[name]
os.environ["TEMPORAL_CONFIG_FILE"] = os.devnull
# Cancellations stay quick under the long timeouts that a loaded machine needs.
os.environ["COMITIA_HEARTBEAT_INTERVAL"] = "0.5"
# As in `comitia worker`, which is spared a collection or more in each step.
gc.set_threshold(20_000)


def pytest_addoption(parser):
    parser.addoption("--live", action="store_true", help="Run tests/contract against Anthropic's API.")
    parser.addoption("--deployed", action="store_true", help="Serve the dashboard by TLS, on PostgreSQL.")


def pytest_configure(config):
    if config.getoption("--live") and not _USERS_KEY:
        raise pytest.UsageError(
            "The live tests need a key. Set ANTHROPIC_API_KEY; they spend up to 50 cents."
        )


@pytest.fixture(scope="session")
def live_key(pytestconfig):
    return SecretStr(_USERS_KEY) if pytestconfig.getoption("--live") else None


@pytest.fixture
def model(scripted_model):
    return scripted_model


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def either_database_url(request):
    """Run the test once on each database. SQLite needs no URL."""
    return request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None


@pytest.fixture
def either_store(either_database_url, comitia):
    if either_database_url:
        comitia.settings.database_url = SecretStr(either_database_url)


@pytest.fixture(autouse=True)
def short_collections():
    """Keep the collector off what earlier tests left, or it pauses long enough to miss heartbeats."""
    gc.collect()
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # Tests that share a costly server or model stay in one process, which then starts it once.
    for item in items:
        folder = item.path.parent.name
        if folder in ("memory", "production", "web") and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(folder))
