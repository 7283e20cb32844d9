"""The store's contract, which SQLite and PostgreSQL both keep."""

import asyncio
import os
import subprocess
import sys
import threading
from contextlib import closing

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from pydantic import SecretStr
from sqlalchemy import text

from comitia import Budget, InputError, RunFailedError, Settings, UnavailableError, connect
from comitia.protocol.calls import ModelCall
from comitia.protocol.identity import workers_on
from comitia.protocol.messages import StoredMessage
from comitia.protocol.records import RunRef
from comitia.protocol.usage import Usage
from comitia.store import content, tables
from comitia.store.calls import ledger
from comitia.store.database import Store
from comitia.store.records import retention
from comitia.testing import Reply
from tests.end_to_end.production.squads import FULL, SOLO, approved, script_full
from tests.processes import eventually
from tests.servers import free_ports

RUN = RunRef(run_id="run")


@pytest.fixture
def store(either_store, comitia):
    with closing(Store(comitia.settings)) as opened:
        yield opened


def test_the_migrations_make_the_tables_that_the_code_declares(store):
    retention.all_tables()
    with store.reading() as db:
        context = MigrationContext.configure(db, opts={"version_table": "comitia_version"})
        assert compare_metadata(context, tables.metadata) == []


def test_values_and_conversations_come_back_as_they_went_in(store):
    value = {"z": 1, "a": ["żółć 漢字 🦦", 2**62, 0.1, None, "%s ' \\"], "": {}}
    chain = [StoredMessage(None, "system", value)]
    for turn in range(1500):
        chain.append(StoredMessage(chain[-1].hash, "user", [turn]))
    with store.writing() as db:
        packed = content.pack(db, RUN, value, limit=0)
        content.put_messages(db, RUN, chain + chain[:3])
    with store.reading() as db:
        assert list(content.unpack(db, "run", packed).items()) == list(value.items())
        stored = content.conversation(db, "run", chain[-1].hash)
    assert [message.hash for message in stored] == [message.hash for message in chain]


async def test_of_attempts_that_finish_together_one_reply_stands_and_all_are_charged(store):
    call = ModelCall(run=RUN, id="call", path="a", agent="a", model="m")
    for number in range(1, 7):
        await store.write(ledger.begin_attempt, call, number, Usage(usd=9))
    paid = {"run_id": "run", "stop_reason": "end_turn", "max_tokens": 9, "usage": Usage(usd=0.25, calls=1)}
    replies = {number: ledger.RecordedReply(head=f"head {number}", **paid) for number in range(1, 7)}
    standing = await asyncio.gather(*(store.write(ledger.record_reply, call, *r) for r in replies.items()))
    assert len({reply.head for reply in standing}) == 1
    total = (await store.read(ledger.usage_by_run, ["run"]))["run"]
    assert (total.calls, total.usd) == (1, 1.5)


def test_a_newer_format_is_refused(store, comitia):
    with store.writing() as db:
        db.execute(text("UPDATE comitia_version SET version_num = '9999'"))
    with pytest.raises(InputError, match="Upgrade Comitia"):
        Store(comitia.settings)


def test_processes_that_start_together_migrate_once(either_store, comitia):
    script = (
        "import alembic.command; from comitia.store.database import Store, Settings;"
        "print(flush=True); input(); print(Store(Settings()).id)"
    )
    url = comitia.settings.database_url
    variables = {"COMITIA_HOME": str(comitia.settings.home)}
    variables["COMITIA_DATABASE_URL"] = url.get_secret_value() if url else ""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    racers = [
        subprocess.Popen([sys.executable, "-c", script], env=os.environ | variables, **pipes) for _ in "abc"
    ]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        print(file=racer.stdin, flush=True)
    ids = {racer.communicate()[0] for racer in racers}
    assert [racer.returncode for racer in racers] == [0, 0, 0]
    assert len(ids) == 1


async def test_a_run_is_stopped_resumed_and_read_back(either_store, comitia, model):
    comitia.settings.history_events = 20
    script_full(model)
    async with comitia.serve(FULL) as client:
        first = await client.start(FULL, "Go", budget=Budget(calls=3), context={"customer": 42})
        assert (await approved(first)).stop_reason == "budget_exceeded"
        second = await client.resume(first.run_id, budget=Budget(calls=4))
        result = await approved(second)
    model.verify()
    assert (result.output, result.usage.calls) == ("Closed.", 4)
    async with connect(settings=comitia.settings) as reader:
        listed = await reader.list(context={"customer": 42})
        assert [run.run_id for run in listed] == [second.run_id, first.run_id]
        assert sum(run.usage.usd for run in listed) == pytest.approx(result.usage.usd)
        report = await (await reader.handle(first.run_id[:20])).report()
        assert await (await reader.handle(second.run_id)).read_file("notes.txt") == b"Notes on otters"
    assert report.tool_calls[0].result == "Facts about otters. " * 200
    assert report.approvals[0].subject == {"scout": "Scouted ü.", "critic": "Criticised."}


async def test_a_reply_that_arrives_while_postgresql_is_down_is_paid_for_once(
    postgres, comitia, model, caplog
):
    comitia.settings.database_url = SecretStr(postgres.new_database())
    release = threading.Event()
    model.script("writer", Reply("Kept.", hold=release))
    async with comitia.serve(SOLO) as client:
        run = await client.start(SOLO, "Go")
        await model.seen("writer")
        try:
            await asyncio.to_thread(postgres.stop)
            release.set()
            reading = asyncio.create_task(run.recorded_state())
            await eventually(lambda: "store is unavailable" in caplog.text)
        finally:
            await asyncio.to_thread(postgres.start)
        assert (await reading).run_id == run.run_id
        result = await run.result()
    assert (result.output, result.usage.calls, model.counts["writer"]) == ("Kept.", 1, 1)
    assert postgres.password not in caplog.text


def test_the_store_can_have_a_schema_beside_an_applications_tables(postgres, tmp_path):
    url = postgres.new_database()
    with psycopg.connect(url) as application:
        application.execute("CREATE TABLE runs (distance integer); CREATE SCHEMA agents")
    settings = Settings(home=tmp_path, database_url=f"{url}?options=-csearch_path%3Dagents")
    with closing(Store(settings)) as store, store.reading() as db:
        assert db.scalar(text("SELECT value FROM agents.facts WHERE name = 'id'")) == store.id


@pytest.mark.parametrize("password", ["hunter2", "hun@ter2"])
def test_a_database_that_cannot_be_opened_is_named_without_its_password(password):
    url = f"postgresql://ana:{password}@127.0.0.1:{free_ports(1)[0]}/runs"
    with pytest.raises((UnavailableError, InputError), match="COMITIA_DATABASE_URL") as raised:
        Store(Settings(database_url=url))
    assert "ter2" not in str(raised.value)


async def test_a_run_that_no_worker_can_see_fails_at_once(comitia, model, tmp_path):
    async with comitia.serve(SOLO) as served:
        options = {"task_queue": comitia.task_queue, "temporal": await served.connection.get()}
        async with connect(settings=Settings(home=tmp_path / "elsewhere"), **options) as client:
            with pytest.raises(RunFailedError, match=r"WrongStore.*COMITIA_DATABASE_URL"):
                await client.run(SOLO, "Go")
    assert not model.requests


async def test_a_worker_on_the_wrong_store_harms_no_run_of_the_others(comitia, model, tmp_path, caplog):
    model.always("writer", "Done.")
    async with comitia.serve(SOLO) as healthy:
        temporal = await healthy.connection.get()
        await eventually(lambda: workers_on(temporal, comitia.task_queue))
        comitia.settings = comitia.settings.model_copy(update={"home": tmp_path / "stray"})
        async with comitia.serve(SOLO) as stray:
            await eventually(lambda: "is on the same task queue" in caplog.text)
            # Through the stray worker's connection, so that it is handed each first task.
            starter = type(healthy)(healthy.store, stray.connection, comitia.task_queue)
            results = await asyncio.gather(*(starter.run(SOLO, "Go") for _ in range(4)))
            assert await stray.list() == []
    assert [result.output for result in results] == ["Done."] * 4
    assert model.counts["writer"] == 4
    assert "This is that worker" in caplog.text
