"""Other ways to reach Temporal and Claude, and `comitia doctor`."""

import asyncio
import base64
import json
import shlex
import ssl
import struct
import subprocess
import sys
import uuid
import zlib

import pytest
from anthropic import Anthropic, AsyncAnthropicVertex
from hpack import Encoder

from comitia import InputError, UnavailableError, load_squad, serve
from comitia.protocol.identity import workers_on
from comitia.starter.connection import Connection
from tests.end_to_end.production.receiver import certificate
from tests.end_to_end.production.squads import SOLO
from tests.processes import eventually
from tests.servers import free_ports

USAGE = {"input_tokens": 10, "output_tokens": 2}
MESSAGE = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": USAGE}
EVENTS = [
    {"type": "message_start", "message": MESSAGE},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "From the cloud."}},
    {"type": "content_block_stop", "index": 0},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": USAGE},
    {"type": "message_stop"},
]


def aws_frame(event):
    names = {b":message-type": b"event", b":event-type": b"chunk", b":content-type": b"application/json"}
    headers = b"".join(bytes([len(k)]) + k + struct.pack(">BH", 7, len(v)) + v for k, v in names.items())
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


async def test_the_environment_can_name_a_bedrock_client(comitia, receiver, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BEDROCK_BASE_URL", receiver.url)
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    comitia.settings.model_client = "anthropic:AsyncAnthropicBedrock"
    receiver.answer = lambda _: ("application/vnd.amazon.eventstream", b"".join(map(aws_frame, EVENTS)))
    async with comitia.serve(SOLO, model_client=None) as client:
        result = await client.run(SOLO, "Go", model="eu.anthropic.claude")
    assert (result.output, result.usage.input_tokens) == ("From the cloud.", 10)
    (post,) = receiver.posts
    assert post.path == "/model/eu.anthropic.claude/invoke-with-response-stream"
    assert post.headers["authorization"].startswith("AWS4-HMAC-SHA256")


async def test_a_worker_takes_a_vertex_client(comitia, receiver):
    stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in EVENTS)
    receiver.answer = lambda _: ("text/event-stream", stream.encode())
    vertex = AsyncAnthropicVertex(region="r", project_id="p", access_token="token", base_url=receiver.url)
    async with comitia.serve(SOLO, model_client=vertex) as client:
        assert (await client.run(SOLO, "Go")).output == "From the cloud."
    assert receiver.posts[0].path.endswith(":streamRawPredict")


async def test_the_client_can_come_from_a_module_beside_the_squad(comitia, model, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.delitem(sys.modules, "tools", raising=False)
    (tmp_path / "squad.yaml").write_text("name: own\nagents: {writer: {instructions: Write.}}\nflow: writer")
    (tmp_path / "tools.py").write_text(
        f"import anthropic\nmodel_client = anthropic.AsyncAnthropic(base_url='{model.url}', api_key='own')"
    )
    comitia.settings.model_client = "tools:model_client"
    model.script("writer", "Written.")
    async with comitia.serve(load_squad(tmp_path / "squad.yaml"), model_client=None) as client:
        assert (await client.run("own", "Go")).ok
    del sys.modules["tools"]
    assert model.requests[0].headers["authorization"] == "Bearer own"


async def test_a_client_that_cannot_serve_is_refused_at_the_start(comitia, model):
    comitia.settings.model_client = "anthropic:Missing"
    for given, message in [(None, "MODULE:NAME"), (Anthropic(api_key="k", base_url=model.url), "an async")]:
        with pytest.raises(InputError, match=message):
            async with comitia.serve(SOLO, model_client=given):
                pass


async def test_temporal_is_reached_with_a_client_certificate_and_an_api_key(comitia, tmp_path, monkeypatch):
    authority, authority_key = certificate(tmp_path, "authority")
    signed = ["-CA", authority, "-CAkey", authority_key, "-addext", "basicConstraints=CA:FALSE"]
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority)
    tls.load_cert_chain(*certificate(tmp_path, "server", *signed, "-addext", "subjectAltName=IP:127.0.0.1"))
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.set_alpn_protocols(["h2"])
    sent = bytearray()

    async def pump(reader, writer, kept):
        while data := await reader.read(65_536):
            kept += data
            writer.write(data)
        writer.close()

    async def forward(reader, writer):
        answers, upstream = await asyncio.open_connection(*comitia.address.split(":"))
        await asyncio.gather(pump(reader, upstream, sent), pump(answers, writer, []), return_exceptions=True)

    gateway = await asyncio.start_server(forward, "127.0.0.1", 0, ssl=tls)
    monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{gateway.sockets[0].getsockname()[1]}")
    monkeypatch.setenv("TEMPORAL_TLS_SERVER_CA_CERT_PATH", authority)
    monkeypatch.setenv("TEMPORAL_API_KEY", "a-temporal-key")
    with pytest.raises(UnavailableError, match="TLS") as raised:
        await Connection(comitia.settings).get()
    assert "a-temporal-key" not in str(raised.value)
    for name, path in zip(("CERT", "KEY"), certificate(tmp_path, "worker", *signed), strict=True):
        monkeypatch.setenv(f"TEMPORAL_TLS_CLIENT_{name}_PATH", path)
    async with serve(SOLO, settings=comitia.settings, task_queue=comitia.task_queue) as client:
        assert (await client.run(SOLO, "Go", rehearse=True)).ok
    gateway.close()
    assert Encoder().huffman_coder.encode(b"Bearer a-temporal-key") in sent


async def test_doctor_passes_a_sound_setup_and_spends_nothing(comitia, model, command, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "scripted")
    async with comitia.serve(SOLO) as client:
        temporal = await client.connection.get()
        await eventually(lambda: workers_on(temporal, comitia.task_queue))
        code, findings = await command("doctor", "--task-queue", comitia.task_queue)
    assert {f["check"]: f["verdict"] for f in findings if f["verdict"] != "ok"} == {
        "qdrant": "skipped",
        "neo4j": "skipped",
    }
    assert (code, model.requests) == (0, [])


async def test_doctor_names_a_remedy_for_each_fault(comitia, command, monkeypatch, tmp_path):
    (closed,) = free_ports(1)
    (tmp_path / "file").touch()
    monkeypatch.setenv("COMITIA_ARTIFACTS_URL", str(tmp_path / "file"))
    monkeypatch.setenv("COMITIA_MODEL", "a-new-model")
    monkeypatch.setenv("QDRANT_URL", f"http://127.0.0.1:{closed}")
    monkeypatch.setenv("NEO4J_URI", f"bolt://127.0.0.1:{closed}")
    code, findings = await command("doctor", "--task-queue", comitia.task_queue)
    said = {finding["check"]: finding["message"] for finding in findings if finding["verdict"] != "ok"}
    remedies = {
        "files": "COMITIA_ARTIFACTS_URL",
        "workers": "comitia worker",
        "model": "ANTHROPIC_API_KEY",
        "prices": "COMITIA_PRICES",
        "qdrant": "QDRANT_URL",
        "neo4j": "NEO4J_URI",
    }
    assert (code, said.keys()) == (1, remedies.keys())
    assert [check for check, remedy in remedies.items() if remedy not in said[check]] == []


async def test_doctors_remedy_for_missing_search_attributes_works(comitia, command, monkeypatch):
    async def finding(check):
        return next(found for found in (await command("doctor"))[1] if found["check"] == check)

    async def succeeds(line):
        done = await asyncio.to_thread(subprocess.run, shlex.split(line), capture_output=True)
        return done.returncode == 0

    monkeypatch.setenv("TEMPORAL_NAMESPACE", namespace := str(uuid.uuid4()))
    assert "TEMPORAL_NAMESPACE" in (await finding("temporal"))["message"]
    assert await succeeds(f"temporal operator namespace create --namespace {namespace}")

    async def remedy():
        return (await finding("search attributes"))["message"].partition("workers: ")[2]

    line = await eventually(remedy)
    await eventually(lambda: succeeds(line))
    assert (await finding("search attributes"))["verdict"] == "ok"
