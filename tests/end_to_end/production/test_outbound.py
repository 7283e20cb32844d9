"""What a worker tells the outside: webhooks, traces and metrics. And what it never tells."""

import asyncio
import base64
import json
import logging
import threading
import urllib.request

import pytest
from anthropic import AsyncAnthropic
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families
from pydantic import SecretStr
from sqlalchemy import select
from standardwebhooks import Webhook

from comitia import Agent, Approval, InputError, Pipeline, RunFailedError, Settings, Squad, tool
from comitia.store.records import retention
from comitia.testing import HttpError, Reply, call
from tests.end_to_end.production.squads import FULL, GATED, SOLO, approved, script_full
from tests.processes import WorkerProcess, eventually
from tests.servers import free_ports

OLD_KEY, NEW_KEY = (f"whsec_{base64.b64encode(word * 8).decode()}" for word in (b"old!", b"new!"))


@pytest.fixture
def webhook(comitia, receiver):
    comitia.settings.webhook_url = SecretStr(f"{receiver.url}/hook?token=a-url-token")
    comitia.settings.webhook_secret = SecretStr(f"{NEW_KEY} {OLD_KEY}")
    return receiver


@pytest.fixture
def collector(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"{receiver.url}/api/public/otel")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Basic%20an-otlp-key")
    return receiver


def spans_in(posts):
    requests = [ExportTraceServiceRequest.FromString(post.body) for post in posts if post.status == 200]
    return [
        s for r in requests for group in r.resource_spans for scope in group.scope_spans for s in scope.spans
    ]


def attributes(span):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes}


async def test_the_webhook_announces_a_gate_its_escalation_and_the_end(webhook, comitia, model):
    gate = Approval("Publish?", approvers=["ana"], escalate_after="1s", escalate_to=["bo"])
    squad = Squad(name="escalating", flow=Pipeline(Agent("drafter", "Draft."), gate))
    model.script("drafter", "Żółty draft")
    async with comitia.serve(squad) as client:
        run = await client.start(squad, "Go", context={"customer": 42})
        await eventually(lambda: len(webhook.posts) == 2)
        await approved(run)
    for key in (OLD_KEY, NEW_KEY):
        events = {
            e["type"]: e["data"] for e in (Webhook(key).verify(p.body, p.headers) for p in webhook.posts)
        }
    assert events.keys() == {"approval.requested", "approval.escalated", "run.ended"}
    assert len({post.headers["webhook-id"] for post in webhook.posts}) == 3
    assert events["approval.requested"]["approval"]["subject"] == "Żółty draft"
    ended = events["run.ended"]
    assert (ended["run_id"], ended["ok"], ended["rehearsal"]) == (run.run_id, True, False)
    assert (ended["output"], ended["context"], ended["usage"]["calls"]) == (
        "Żółty draft",
        {"customer": 42},
        1,
    )


async def test_a_failing_receiver_is_retried_and_holds_no_result_back(webhook, comitia):
    webhook.statuses[:] = [503] * 100
    async with comitia.serve(SOLO) as client:
        assert (await client.run(SOLO, "Go", rehearse=True)).ok
        webhook.statuses[:] = [302]
        await eventually(lambda: webhook.posts[-1].status == 200)
    assert len({(post.headers["webhook-id"], post.body) for post in webhook.posts}) == 1
    assert json.loads(webhook.posts[-1].body)["data"]["rehearsal"] is True


@pytest.mark.parametrize(
    ("variables", "named"),
    [
        ({"WEBHOOK_URL": "https://example.com/hunter2"}, "WEBHOOK_SECRET"),
        ({"WEBHOOK_URL": "example.com/hunter2", "WEBHOOK_SECRET": NEW_KEY}, "WEBHOOK_URL"),
        ({"WEBHOOK_URL": "https://example.com", "WEBHOOK_SECRET": "hunter2"}, "WEBHOOK_SECRET"),
        ({"ARTIFACTS_URL": "s3://ana:hunter2@bucket"}, "ARTIFACTS_URL"),
        ({"METRICS_ADDRESS": "99999"}, "METRICS_ADDRESS"),
    ],
)
def test_a_wrong_setting_is_named_and_not_quoted(variables, named, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(f"COMITIA_{name}", value)
    with pytest.raises(InputError, match=f"COMITIA_{named} is not valid") as raised:
        Settings.load()
    assert "hunter2" not in str(raised.value)


async def test_a_run_is_one_trace_without_content_unless_asked(
    collector, comitia, model, command, monkeypatch
):
    comitia.settings.history_events = 15
    script_full(model)
    collector.statuses[:] = [401]
    async with comitia.serve(FULL) as client:
        result = await approved(await client.start(FULL, "A private task"))
        spans = await eventually(lambda: spans_in(collector.posts))
    post = collector.posts[-1]
    assert (post.path, post.headers["authorization"]) == ("/api/public/otel/v1/traces", "Basic an-otlp-key")
    assert {span.trace_id.hex() for span in spans} == {result.trace_id}
    names = {span.span_id: span.name for span in spans}
    assert len(names) == len(spans)
    edges = {(names[span.parent_span_id], span.name) for span in spans if span.parent_span_id}
    assert {("invoke_workflow full", "pipeline"), ("invoke_agent scout", "execute_tool look_up")} <= edges
    chats = [attributes(span) for span in spans if span.name.startswith("chat ")]
    assert len(chats) == 4
    assert sum(chat["gen_ai.usage.output_tokens"] for chat in chats) == result.usage.output_tokens
    costs = [json.loads(chat["langfuse.observation.cost_details"])["total"] for chat in chats]
    assert sum(costs) == pytest.approx(result.usage.usd)
    content = [b"A private task", b"Scout quietly", b"otters", b"Criticised"]
    assert [words for words in content if words in post.body] == []

    monkeypatch.setenv("COMITIA_TRACE_CONTENT", "true")
    assert await command("trace", result.run_id) == (0, {"trace_id": result.trace_id, "spans": len(spans)})
    assert [words for words in content if words in collector.posts[-1].body] == content
    assert {span.span_id for span in spans_in(collector.posts[-1:])} == names.keys()


async def test_a_trace_outlives_a_killed_worker_and_takes_in_a_tools_own_spans(collector, comitia, model):
    seen = []

    @tool
    def peek() -> str:
        """Note the current span."""
        seen.append(trace.get_current_span().get_span_context().span_id)
        return "Seen."

    peeker = Squad(name="peeker", flow=Agent("peeker", "Peek.", tools=[peek]))
    model.script("writer", Reply("Lost.", hold=threading.Event()), "Found.")
    model.script("peeker", call("peek"), "Done.")
    first_queue, comitia.task_queue = comitia.task_queue, f"{comitia.task_queue}-starter"
    async with comitia.serve(peeker) as client:
        await client.run(peeker, "Go")
        comitia.task_queue = first_queue
        async with WorkerProcess(comitia, COMITIA_HEARTBEAT_TIMEOUT="5"):
            run = await client.start(SOLO, "Go", task_queue=first_queue)
            await model.seen("writer")
        async with comitia.serve(SOLO):
            result = await run.result()
    spans = spans_in(collector.posts)
    assert seen == [int.from_bytes(span.span_id) for span in spans if span.name == "execute_tool peek"]
    chats = [
        attributes(s) for s in spans if s.trace_id.hex() == result.trace_id and s.name.startswith("chat")
    ]
    assert [chat.get("error.type") for chat in chats] == ["NeverReported", None]


async def test_metrics_agree_with_the_ledger(comitia, model):
    (port,) = free_ports(1)
    comitia.settings.metrics_address = str(port)
    assert comitia.settings.metrics_socket == ("127.0.0.1", port)
    model.script("critic", HttpError.overloaded())
    script_full(model)
    model.script("drafter", "Draft.")
    async with comitia.serve(FULL, GATED) as client:
        result = await approved(await client.start(FULL, "Go"))
        waiting = await (await client.start(GATED, "Go")).wait()
        page = await asyncio.to_thread(
            lambda: urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read()
        )
    samples = [s for family in text_string_to_metric_families(page.decode()) for s in family.samples]

    def total(name, **labels):
        return sum(
            s.value for s in samples if s.name == f"comitia_{name}" and labels.items() <= s.labels.items()
        )

    assert total("model_usd_total") == pytest.approx(result.usage.usd + waiting.usage.usd)
    assert [total("model_attempts_total", outcome=word) for word in ("replied", "failed")] == [5, 1]
    assert total("runs_ended_total", status="completed") == total("tool_calls_total", tool="look_up") == 1
    assert total("runs_open", status="waiting_human") == total("approvals_pending") == 1


async def test_no_secret_reaches_history_the_log_or_the_store(
    webhook, collector, postgres, s3, comitia, model, caplog
):
    caplog.set_level(logging.DEBUG)
    key = "sk-ant-a-model-key"
    comitia.settings.database_url = SecretStr(postgres.new_database())
    comitia.settings.artifacts_url = s3.url
    webhook.statuses[:] = [403] * 100
    model.script("writer", HttpError(401, message=f"The key {key} is wrong."))
    model_client = AsyncAnthropic(base_url=model.url, api_key=key)
    async with comitia.serve(SOLO, model_client=model_client) as client:
        run = await client.start(SOLO, "Go", files=[("brief.txt", b"The brief.")])
        with pytest.raises(RunFailedError, match="is wrong"):
            await run.result()
        temporal = await client.connection.get()
        hooks = [f"{run.run_id}/{name}/run_ended" for name in ("ComitiaWebhook", "ComitiaTrace")]
        histories = [
            await temporal.get_workflow_handle(id).fetch_history() for id in (run.workflow_id, *hooks)
        ]
        with client.store.reading() as db:
            rows = [list(db.execute(select(table))) for table in retention.all_tables()]
    events = b"".join(event.SerializeToString() for history in histories for event in history.events)
    assert b"answered 403" in events and b"did not take the trace" in events
    everything = events + f"{[[tuple(row) for row in table] for table in rows]}{caplog.text}".encode()
    secrets = [key, "a-url-token", NEW_KEY[6:], "an-otlp-key", postgres.password, "an-s3-secret-key"]
    assert [secret for secret in secrets if secret.encode() in everything] == []
