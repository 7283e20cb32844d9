"""The pytest fixtures. Installing Comitia registers them; nothing heavy is imported until one is used."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from comitia.testing.harness import Harness
    from comitia.testing.model import ScriptedModel


@pytest.fixture(scope="session")
def temporal_address(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """Start a Temporal dev server for the session. Override this to use another."""
    from comitia.stack import DevServer

    with DevServer(tmp_path_factory.mktemp("temporal") / "temporal.db") as server:
        yield server.address


@pytest.fixture
def scripted_model() -> Iterator["ScriptedModel"]:
    """Serve scripted replies on loopback."""
    from comitia.testing.model import ScriptedModel

    with ScriptedModel() as model:
        yield model


@pytest.fixture
def comitia(scripted_model: "ScriptedModel", temporal_address: str, tmp_path: Path) -> "Harness":
    """Run squads against `comitia.model`, with a store of the test's own and no paid call possible."""
    from comitia.settings import Settings
    from comitia.testing.harness import Harness

    # Built without reading the environment, so that a test can never reach a real database or webhook.
    settings = Settings.model_construct(
        home=tmp_path / "comitia-home",
        drain_timeout=0,
        heartbeat_timeout=15,
        heartbeat_interval=0.5,
        outage_wait=0,
    )
    return Harness(scripted_model, temporal_address, settings)
