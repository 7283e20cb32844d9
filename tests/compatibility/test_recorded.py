import gzip
import json

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from comitia import Settings, connect
from comitia.protocol.public import WORKFLOW_TYPES
from comitia.workflows.registry import WORKFLOWS
from tests.compatibility.recordings import RECORDED

VERSIONS = sorted(RECORDED.iterdir())
HISTORIES = sorted(RECORDED.glob("*/*.[0-9].json.gz"))


def history(path):
    return WorkflowHistory.from_json(path.name.split(".")[0], gzip.decompress(path.read_bytes()).decode())


def holds(now, then):
    """A later version may add fields, and may change none."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_every_pattern_has_a_history():
    starts = (history(path).events[0].workflow_execution_started_event_attributes for path in HISTORIES)
    assert {start.workflow_type.name for start in starts} >= set(WORKFLOW_TYPES.values())


@pytest.mark.parametrize("path", HISTORIES, ids=lambda path: f"{path.parent.name}/{path.name}")
async def test_a_recorded_history_replays_in_a_cold_process_with_other_settings(path, monkeypatch):
    monkeypatch.setenv("COMITIA_MODEL_STANDARD", "another-model")
    monkeypatch.setenv("COMITIA_HISTORY_EVENTS", "5")
    replayed = await Replayer(workflows=WORKFLOWS).replay_workflow(
        history(path), raise_on_replay_failure=False
    )
    assert replayed.replay_failure is None


@pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
async def test_a_stored_database_opens_whole(version, tmp_path):
    (tmp_path / "comitia.db").write_bytes(gzip.decompress((version / "comitia.db.gz").read_bytes()))
    expected = json.loads(gzip.decompress((version / "reports.json.gz").read_bytes()))
    async with connect(settings=Settings(home=tmp_path)) as client:
        assert {run.run_id for run in await client.list()} == expected.keys()
        for run_id, then in expected.items():
            assert holds((await (await client.handle(run_id)).report()).model_dump(mode="json"), then)
