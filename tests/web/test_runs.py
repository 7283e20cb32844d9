import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from comitia.protocol.public import StepState
from comitia.protocol.records import Records, RunRef, StepRecord
from comitia.store.calls import live_text
from comitia.store.records import recording
from comitia.testing import StreamError, call
from tests.web.served import SQUADS


def test_an_idempotency_key_starts_one_run_for_each_tenant(served):
    north, south = (served.issue(name, "operator", {"region": name}) for name in ("north", "south"))

    def start(who, task="Same"):
        return served.ask(
            "POST", "/runs", who, {"Idempotency-Key": "k"}, json={"squad": "board", "task": task}
        )

    with ThreadPoolExecutor() as pool:
        racing = list(pool.map(start, [north] * 3))
    assert sorted(response.status_code for response in racing) == [200, 200, 201]
    (run,) = {response.json()["run_id"] for response in racing}
    assert start(south).json()["run_id"] != run
    assert start(north, "Different").status_code == 409
    served.decide(served.gate(run))
    served.ended(run)
    assert start(north).json()["run_id"] == run


def test_a_decision_is_the_callers_and_a_late_one_names_the_first(served):
    served.model.script("clerk", "First", "Second")
    run = served.begin("memo")
    first = served.gate(run)
    assert served.decide(first, by="the boss").status_code == 422
    assert served.decide(first, "revise", comment="Shorter").json()["decisions"][0]["by"] == "approver"
    second = served.gate(run, after=first)
    assert served.get(second)["previous"] == {"subject": "First", "by": "approver", "comment": "Shorter"}
    served.decide(second, edit="<script>alert(1)</script>").raise_for_status()
    served.ended(run)
    late = served.decide(second, "reject", "operator")
    assert late.status_code == 409 and "already approved by approver" in late.text
    file = served.ask("GET", f"/runs/{run}/files/memo.html")
    assert file.text == "<script>alert(1)</script>"
    assert file.headers["content-type"] == "application/octet-stream"
    assert file.headers["content-disposition"].startswith("attachment;")


def test_the_inbox_holds_what_names_me(served):
    run = served.begin("board", context={"case": "named"})
    gate = served.gate(run)
    people = [served.issue(name, "approver") for name in ("Ana", "ana", "An")]
    assert [served.get("/approvals", who, context="case=named")["total"] for who in people] == [1, 0, 0]
    assert served.get("/approvals", "ana", context="case=named", mine=False)["total"] == 1
    assert "may not decide" in served.decide(gate, who="ana").text


def test_a_cancelled_run_resumes_without_paying_again_and_lists_page(served):
    run = served.begin("memo", context={"case": "paged"})
    served.gate(run)
    assert served.ask("POST", f"/runs/{run}/cancel").status_code == 202
    served.ended(run, "cancelled")
    resumed = served.ask("POST", f"/runs/{run}/resume").json()["run_id"]
    served.decide(served.gate(resumed))
    assert served.ended(resumed)["usage"]["calls"] == 1
    pages = [served.get("/runs", context="case=paged", limit=1, offset=offset) for offset in (0, 1)]
    assert [(page["items"][0]["run_id"], page["next_offset"]) for page in pages] == [
        (resumed, 1),
        (run, None),
    ]


def test_a_reconnect_repeats_nothing_and_gets_a_row_that_was_written_late(served):
    run = served.begin("launch-post")
    gate = served.gate(run)
    seen = []
    for event in served.events(run):
        seen.append(event)
        if event[1] == "approval":
            break
    late = StepState(path="late", kind="agent", name="late", started_at=datetime(2020, 1, 1, tzinfo=UTC))
    with served.store.writing() as db:
        recording.write_records(db, RunRef(run_id=run), Records(steps=[StepRecord(seq=1, state=late)]))
    served.decide(gate)
    *seen, end = [*seen, *served.events(run, last=seen[-1][0])]
    assert end == (0, "end", {"status": "completed"})
    assert [number for number, _, _ in seen] == list(range(1, len(seen) + 1))
    assert "late" in [data.get("path") for _, _, data in seen]
    statuses = [data["status"] for _, kind, data in seen if kind == "status"]
    assert statuses == ["pending", "running", "waiting_human", "running", "completed"]
    assert list(served.events(run)) == [*seen, end]


def test_text_streams_before_the_reply_ends_and_a_failed_attempts_is_dropped(served):
    served.model.script("clerk", StreamError(text="A false start"), "The real memo")
    served.relay.flowing.clear()
    try:
        run = served.begin("memo")
        stream = served.events(run)
        text = next(data for _, kind, data in stream if kind == "text")
        assert (text["agent"], text["text"]) == ("clerk", "A false start")
        assert next(data for _, kind, data in served.events(run) if kind == "text") == text
    finally:
        served.relay.flowing.set()
    assert next(data for _, kind, data in stream if kind == "text_end") == {"stream": text["stream"]}
    assert served.get(served.gate(run))["subject"] == "The real memo"
    with served.store.reading() as db:
        assert live_text.of_run(db, run) == []


def test_a_conversation_is_answered_and_read_back(served):
    served.model.script("greeter", "Hello!", call("handoff_to_billing", reason="An invoice."))
    served.model.script("billing", "It is paid.")
    run = served.begin("help-desk", "Hi")
    answer = served.ask("POST", f"/runs/{run}/messages", json={"text": "My <task> invoice?"}).json()
    assert (answer["agent"], answer["text"]) == ("billing", "It is paid.")
    served.ask("POST", f"/runs/{run}/messages", json={"end": True}).raise_for_status()
    served.ended(run)
    said = [(each["text"], each["reply"]) for each in served.get(f"/runs/{run}/messages")]
    assert said == [(None, "Hello!"), ("My <task> invoice?", "It is paid.")]


def test_a_run_left_by_the_run_command_is_decided_or_the_reason_is_given(served, tmp_path):
    file = tmp_path / "memo.yaml"
    shutil.copy(SQUADS / "memo.yaml", file)
    left = served.command("run", str(file), "From a terminal", "--json")
    assert left.returncode == 4, left.stderr
    gate = served.gate(run := json.loads(left.stdout)["run_id"])
    file.unlink()
    refused = served.decide(gate)
    assert refused.status_code == 503 and "memo.yaml" in refused.text
    shutil.copy(SQUADS / "memo.yaml", file)
    served.decide(gate).raise_for_status()
    assert served.ended(run)["ok"]
