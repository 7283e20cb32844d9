import asyncio
from dataclasses import replace
from datetime import timedelta

import pytest
from temporalio.client import Client
from temporalio.testing import ActivityEnvironment
from temporalio.worker import Worker

from comitia import ComitiaPlugin, Settings, serve
from comitia.activities.heartbeats import Heartbeats
from comitia.store.records import runs
from tests.helpers import agents, squad

SOLO = squad(*agents("writer"))


@pytest.mark.parametrize(
    ("timeout", "is_embedded", "expected"),
    [
        (None, False, (5, 30)),
        (None, True, (0.5, 3)),
        (60, False, (10, 60)),
        (60, True, (0.5, 60)),
        (1, False, (0.5, 1)),
    ],
)
def test_the_rate_follows_the_timeout_and_the_server(timeout, is_embedded, expected):
    settings = Settings.model_construct(heartbeat_timeout=timeout)
    assert Heartbeats.of(settings, is_embedded=is_embedded) == Heartbeats(*expected)


@pytest.mark.parametrize(("timeout", "beats"), [(30, 2), (60, 2), (3, 12)])
async def test_a_call_of_twelve_seconds_beats_twice_unless_its_run_is_older(timeout, beats, monkeypatch):
    environment, sent, slept = ActivityEnvironment(), [], []
    environment.info = replace(environment.info, heartbeat_timeout=timedelta(seconds=timeout))
    environment.on_heartbeat = lambda: sent.append(sum(slept))

    async def sleep(seconds):
        slept.append(seconds)
        if sum(slept) > 12:
            raise TimeoutError

    monkeypatch.setattr(asyncio, "sleep", sleep)
    with pytest.raises(TimeoutError):
        await environment.run(Heartbeats.of(Settings.model_construct()).keep_beating)
    assert len(sent) == beats


async def test_only_the_embedded_server_gets_quick_failover_unasked(comitia):
    comitia.settings.heartbeat_timeout, timeouts = None, []
    for serving in (comitia.serve(SOLO), serve(SOLO, settings=comitia.settings)):
        async with serving as client:
            result = await client.run(SOLO, "Go", rehearse=True)
            timeouts.append((await client.store.read(runs.manifest, result.run_id)).heartbeat_timeout)
    assert timeouts == [30, 3]


async def test_the_plugin_leaves_the_throttle_of_its_host_alone(comitia):
    plugin, own = ComitiaPlugin(settings=comitia.settings), timedelta(seconds=45)
    temporal = await Client.connect(comitia.address)
    options = {"task_queue": comitia.task_queue, "max_heartbeat_throttle_interval": own}
    async with Worker(temporal, plugins=[plugin], **options) as worker:
        assert worker.config(active_config=True)["max_heartbeat_throttle_interval"] == own
