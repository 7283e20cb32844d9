"""docker-compose.yml, as Compose reads it and as far as it can be run without Docker."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

from comitia import Settings, connect
from comitia.protocol.identity import workers_on
from tests.processes import eventually
from tests.servers import free_ports, program

ROOT = Path(__file__).parents[3]
SQUAD = """
name: note
agents:
  writer: {instructions: Write.}
flow:
  pipeline:
    - {agent: writer, save: note.txt}
    - approval: {prompt: "Send?"}
"""


@cache
def services(**variables):
    line = [program("compose", "docker-compose"), "--env-file", os.devnull, "config", "--format", "json"]
    done = subprocess.run(line, cwd=ROOT, env=variables, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    return json.loads(done.stdout)["services"]


@pytest.mark.parametrize("name", ["temporal", "postgres", "s3", "qdrant", "neo4j", "worker", "dashboard"])
def test_each_service_is_pinned_checked_kept_and_on_loopback(name):
    service = services()[name]
    assert "build" in service or re.fullmatch(r"(\w+/)?\w+:v?\d+\.\d+(\.\d+)?", service["image"])
    assert service["healthcheck"]["test"][0] == "CMD"
    assert "volume" in [volume["type"] for volume in service["volumes"]]
    assert {port["host_ip"] for port in service.get("ports", ())} == (
        set() if name == "worker" else {"127.0.0.1"}
    )
    assert ("depends_on" in service) == (name in ("worker", "dashboard"))


@pytest.mark.parametrize("name", ["worker", "dashboard"])
def test_models_credentials_and_the_public_address_pass_through(name):
    models = [f"COMITIA_{field.upper()}" for field in Settings.model_fields if field.startswith("model")]
    given = dict.fromkeys([*models, "COMITIA_PUBLIC_URL", "ANTHROPIC_AUTH_TOKEN"], "given")
    assert given.items() <= services(**given)[name]["environment"].items()


def test_every_setting_is_in_the_manual():
    manual = (ROOT / "docs" / "production.md").read_text()
    assert [name for name in Settings.model_fields if f"`COMITIA_{name.upper()}`" not in manual] == []


async def test_the_same_topology_runs_natively(postgres, s3, model, tmp_path, monkeypatch):
    (tmp_path / "squads").mkdir()
    (tmp_path / "squads" / "note.yaml").write_text(SQUAD)
    model.script("writer", "A note.")
    postgres.new_database("comitia")
    composed = services(
        POSTGRES_PASSWORD=postgres.password,
        S3_PASSWORD=s3.environment["AWS_SECRET_ACCESS_KEY"],
        ANTHROPIC_BASE_URL=model.url,
        ANTHROPIC_API_KEY="scripted",
    )
    grpc, ui, web, *metrics = free_ports(5)

    def native(text, metrics_port=0):
        text = re.sub(r"\b(temporal|postgres|s3)(?=:\d)|0\.0\.0\.0", "127.0.0.1", text)
        ports = {7233: grpc, 8233: ui, 8000: web, 5432: postgres.port, 8333: s3.port, 9464: metrics_port}
        text = re.sub(r"\b\d{4}\b", lambda m: str(ports.get(int(m[0]), m[0])), text)
        return text.replace("/home/temporal", str(tmp_path)).replace("/squads", str(tmp_path / "squads"))

    def environment_of(name, metrics_port=0):
        # There is no Qdrant server to be had, and the squad needs no memory.
        given = composed[name].get("environment", {}).items()
        kept = {key: value for key, value in given if value and not key.startswith(("QDRANT", "NEO4J"))}
        return {
            key: value if "ANTHROPIC" in key else native(value, metrics_port) for key, value in kept.items()
        }

    path = os.pathsep.join([str(Path(sys.executable).parent), program("postgres", ""), os.environ["PATH"]])

    def start(name, *first, metrics_port=0):
        variables = {"PATH": path, "COMITIA_HOME": str(tmp_path / f"{name}{metrics_port}")}
        line = [*first, *map(native, composed[name]["command"])]
        process = subprocess.Popen(line, env=os.environ | variables | environment_of(name, metrics_port))
        running.callback(process.wait)
        running.callback(process.kill)
        return process

    async def healthy(name, process=None, metrics_port=0):
        check = [native(word, metrics_port) for word in composed[name]["healthcheck"]["test"][1:]]
        options = {"env": os.environ | {"PATH": path}, "capture_output": True}
        while (await asyncio.to_thread(subprocess.run, check, **options)).returncode:
            assert process and process.poll() is None, f"{name} is not running."
            await asyncio.sleep(1)

    with ExitStack() as running:
        await healthy("temporal", start("temporal", "temporal"))
        await healthy("postgres")
        workers = {port: start("worker", metrics_port=port) for port in metrics}
        await healthy("dashboard", start("dashboard"))
        for port, worker in workers.items():
            await healthy("worker", worker, port)
        for name, value in environment_of("dashboard").items():
            monkeypatch.setenv(name, value)
        async with connect(settings=Settings(home=tmp_path / "laptop")) as client:
            temporal = await client.connection.get()

            async def both_poll():
                return list((await workers_on(temporal, "comitia")).values()) == [client.store.id] * 2

            await eventually(both_poll)
            run = await client.start("note", "Write", files=[("brief.txt", b"The brief.")])
            assert (await run.wait()).status == "waiting_human"
            workers[metrics[0]].send_signal(signal.SIGTERM)
            assert await asyncio.to_thread(workers[metrics[0]].wait) == 0
            await run.approve(by="ana")
            assert (await run.result()).ok
            assert await run.read_file("note.txt") in (b"A note.", b"A note.\n")
            described = await temporal.get_workflow_handle(run.workflow_id).describe()
    assert {pair.key.name: pair.value for pair in described.typed_search_attributes}["ComitiaSquad"] == "note"
