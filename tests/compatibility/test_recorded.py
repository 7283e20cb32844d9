import gzip
import json

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from comitia import Settings, connect
from tests.compatibility.internals import WORKFLOWS
from tests.compatibility.recordings import RECORDED, VERSIONS, differences, read_json

HISTORIES = sorted(RECORDED.glob("*/*.[0-9].json.gz"))


def history(path):
    data = json.loads(gzip.decompress(path.read_bytes()))
    start = data["events"][0]["workflowExecutionStartedEventAttributes"]
    return WorkflowHistory.from_json(start["workflowId"], data)


@pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
def test_every_released_workflow_type_has_a_history(version):
    events = (history(path).events[0] for path in HISTORIES if path.parent == version)
    recorded = {event.workflow_execution_started_event_attributes.workflow_type.name for event in events}
    assert recorded == {line.partition(":")[0] for line in read_json(version / "surface.json")["workflows"]}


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
            report = await (await client.handle(run_id)).report()
            assert differences(report.model_dump(mode="json"), then) == []
