import asyncio
import threading

from temporalio.client import Client as TemporalClient

from comitia import Settings, connect
from comitia.testing import HttpError, Reply


def test_a_conversation_keeps_failed_turns_and_goes_on_after_a_resume(served):
    served.model.script("greeter", "Hello!", HttpError(400), "Back again.")
    run = served.begin("help-desk", "Hi")

    def send(run, **body):
        return served.ask("POST", f"/runs/{run}/messages", json=body)

    stored = send(run, text="Fails", id="a", wait=False)
    assert (stored.status_code, stored.json()) == (202, {"number": 2})
    assert send(run, text="Fails", id="a").json()["error"]["kind"] == "ModelRejected"
    assert send(run, text="Another", id="a").status_code == 409
    served.ask("POST", f"/runs/{run}/cancel")
    served.ended(run, "cancelled")
    assert not served.get(f"/runs/{run}/conversation")["is_open"]
    assert [send(run, text="Fails", id=name).status_code for name in "ab"] == [200, 409]

    resumed = served.ask("POST", f"/runs/{run}/resume").json()["run_id"]
    conversation = served.get(f"/runs/{resumed}/conversation")
    assert (conversation["is_chat"], conversation["is_open"], conversation["earlier"]) == (True, True, None)
    assert [(each["by"], each["status"]) for each in conversation["messages"] if each["role"] == "user"] == [
        (None, "answered"),
        ("operator", "failed"),
    ]
    for _ in range(2):
        again = served.ask(
            "POST", f"/runs/{resumed}/messages", headers={"Idempotency-Key": "k"}, json={"text": "?"}
        )
        assert (again.json()["number"], again.json()["text"]) == (3, "Back again.")
    assert served.get(f"/runs/{resumed}/conversation", limit=1)["earlier"] == 3
    assert [(each["text"], each["status"]) for each in served.get(f"/runs/{resumed}/messages")] == [
        (None, "done"),
        ("Fails", "failed"),
        ("?", "done"),
    ]
    send(resumed, end=True).raise_for_status()


def test_a_task_that_is_sent_again_under_its_message_id_gets_its_first_reply(served):
    served.model.script("greeter", "Hello!")
    start = {"squad": "help-desk", "task": "Hi", "message_id": "first"}
    run = served.ask("POST", "/runs", json=start).json()["run_id"]
    again = served.ask("POST", f"/runs/{run}/messages", json={"text": "Hi", "id": "first"}).json()
    assert (again["number"], again["text"]) == (1, "Hello!")
    served.ask("POST", f"/runs/{run}/messages", json={"end": True}).raise_for_status()


def test_the_text_of_a_reply_adds_up_and_its_message_follows(served):
    words, held = "One two three four five six seven eight nine ten", threading.Event()
    served.model.script("greeter", "Hello!", Reply(words, hold=held))
    run = served.begin("help-desk", "Hi")
    served.state_when(run, lambda state: state["listening"])
    events, text = served.events(run), ""
    next(events)
    served.ask("POST", f"/runs/{run}/messages", json={"text": "Count", "end": True, "wait": False})
    held.set()
    for _, kind, data in events:
        if kind == "text":
            assert (data["reply_to"], data["start"]) == (2, len(text))
            text += data["text"]
        elif kind == "message" and data["ended"]:
            break
    assert text == data["text"] == words
    served.ended(run)
    past = served.ask("GET", f"/runs/{run}/events", params={"past_text": True}).text
    assert past.count("event: text\n") == past.count('"complete":true') == 2


def test_a_run_that_python_starts_is_known_at_once_and_only_to_its_tenant(served):
    async def start():
        temporal = await TemporalClient.connect(served.environment["TEMPORAL_ADDRESS"])
        async with connect(
            settings=Settings(home=served.home), temporal=temporal, task_queue="nobody"
        ) as client:
            return await client.start("help-desk", "Hi", context={"shop": "mine"})

    run = asyncio.run(start())
    mine, other = (served.issue(name, "operator", {"shop": name}) for name in ("mine", "other"))
    for name in (run.run_id, run.workflow_id):
        view = served.get(f"/runs/{name}", mine)
        assert (view["state"]["status"], view["state"]["squad"], view["started_by"]) == (
            "pending",
            "help-desk",
            None,
        )
        assert served.get(f"/runs/{name}/messages", mine) == []
        assert served.ask("GET", f"/runs/{name}", other).status_code == 404
    assert served.ask("POST", f"/runs/{run.run_id}/cancel?force=true", mine).status_code == 202
