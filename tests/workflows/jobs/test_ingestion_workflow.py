import asyncio
import json
import threading

import pytest
from temporalio.client import WorkflowFailureError

from comitia.cli import invoke
from comitia.errors import InputError, UnavailableError
from comitia.starter.ingestion import ingest
from tests.workflows.conftest import WordEmbedder


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "notes").mkdir()
    for number in range(60):
        (folder / f"note-{number:02}.md").write_text(f"Lamp number {number} is bright.")
    return folder


async def test_it_names_what_it_cannot_read_and_indexes_the_rest(comitia, memory, folder, any_history):
    (folder / "latin.txt").write_bytes("Café".encode("cp1252"))
    (folder / "logo.png").write_bytes(b"")
    rows = [json.dumps({"id": f"row{number}", "text": "Filler words. " * 500}) for number in range(20)]
    (folder / "rows.jsonl").write_text("\n".join([*rows, "{broken"]))
    async with comitia.serve() as client:
        paths = [folder, folder.parent / "absent.md"]
        first = await (await ingest(client, paths, "lamps", root=folder.parent, metadata={"a": "b"})).result()
        again = await (await ingest(client, paths, "lamps", root=folder.parent, metadata={"a": "b"})).result()
    assert {failure.source for failure in first.failed} == {
        "notes/latin.txt",
        "notes/rows.jsonl, line 21",
        "absent.md",
    }
    assert [entry.source for entry in first.ignored] == ["notes/logo.png"]
    assert (first.added, first.done == first.total, again.added, again.unchanged) == (80, True, 0, 80)
    assert memory.search("number 37", "lamps", where={"a": "b"}).hits[0].document == "notes/note-37.md"


async def test_it_shows_progress_and_continues_where_it_failed(comitia, memory, folder, monkeypatch):
    embedded, embed, reached, go_on = [], WordEmbedder.embed, threading.Event(), threading.Event()

    def failing_once(self, texts, **options):
        if any("number 30" in text for text in texts) and not reached.is_set():
            reached.set()
            go_on.wait(60)
            raise UnavailableError("The embedder died.")
        embedded.extend(text for text in texts if "Lamp" in text)
        return embed(self, texts, **options)

    monkeypatch.setattr(WordEmbedder, "embed", failing_once)
    comitia.settings.history_events = 1
    async with comitia.serve() as client:
        ingestion = await ingest(client, folder, "lamps")
        assert await asyncio.to_thread(reached.wait, 60)
        progress = await (await ingest(client, folder, "lamps")).progress()
        go_on.set()
        result = await ingestion.result()
        described = await ingestion.handle.describe()
    assert (progress.done, progress.total, result.added) == (25, 60, 60)
    assert len(embedded) == len(set(embedded)) == 60
    assert described.run_id != described.raw_info.first_run_id


async def test_its_input_names_no_path_and_mistakes_fail_promptly(comitia, memory, folder):
    async with comitia.serve() as client:
        temporal = await client.connection.get()
        listing = {"name": "x", "sha256": "0" * 64}
        for sent, cause in (
            ({"namespace": "n", "listing": listing, "paths": [str(folder)]}, "Unknown field 'paths'"),
            ({"namespace": "n", "listing": listing}, "not in this artifact store"),
            (str(folder), "Send a JSON object"),
        ):
            with pytest.raises(WorkflowFailureError) as failure:
                await temporal.execute_workflow(
                    "Ingest", sent, id=client.task_queue, task_queue=client.task_queue
                )
            assert cause in failure.value.cause.message
        with pytest.raises(InputError, match="klingon"):
            await (await ingest(client, folder, "lamps", language="klingon")).result()
    assert memory.namespaces() == []


async def test_the_command_follows_a_workers_ingestion(comitia, memory, folder, monkeypatch, capsys):
    monkeypatch.setenv("TEMPORAL_ADDRESS", comitia.address)
    words = ["memory", "ingest", str(folder), "-n", "lamps", "--task-queue", comitia.task_queue, "--json"]
    async with comitia.serve():
        assert await asyncio.to_thread(invoke, words) == 0
    assert json.loads(capsys.readouterr().out)["added"] == len(memory.documents("lamps")) == 60
