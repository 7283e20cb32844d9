"""Today's code carries on from a home that a release left, as that release itself would have."""

import asyncio
import hashlib
import json
from collections import Counter
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from comitia import RefusedError
from comitia.quality.evidence import gather
from comitia.store.database import Store
from comitia.store.records import prompt_data, runs
from tests.compatibility import squads
from tests.compatibility.home import unpacked
from tests.compatibility.recordings import VERSIONS, differences, read_json
from tests.compatibility.visits import DOCUMENTS, NOTE, VISITS

pytestmark = pytest.mark.xdist_group("compatibility")


@pytest.fixture(scope="module")
def home(version):
    # Unpacked, the memory's preallocated files take 400 MB, which pytest's own folders would keep.
    with TemporaryDirectory() as scratch, unpacked(version / "home.tar.xz", Path(scratch, "home")) as home:
        yield home


@pytest.fixture(scope="module", params=VERSIONS, ids=lambda path: path.name)
def version(request):
    return request.param


@pytest.mark.parametrize("name", VISITS)
async def test_a_visit_goes_as_it_did_in_the_release(name, home, version):
    facts = read_json(version / "home.json")
    if name not in facts["visits"]:
        pytest.skip(f"{version.name} is older than this visit.")
    async with home.serve() as client, asyncio.timeout(180):
        seen = await VISITS[name](home, client, facts)
    if name in squads.FINISHED:
        assert (seen["calls"], seen["acts"], seen["asked"]) == ([], [], [])
    elif earlier := facts["runs"].get(name):
        assert Counter(seen["calls"]) & Counter(earlier["calls"]) == {}
        # A person lets the tool that never reported run again.
        assert len(set(seen["acts"]) & set(earlier["acts"])) == (name == "repeat")
    assert differences(seen, facts["visits"][name]) == []


def test_messages_and_passages_are_read_from_the_prompts_of_a_release(home, version):
    ids = {name: run["run_id"] for name, run in read_json(version / "home.json")["runs"].items()}
    with closing(Store(home.settings)) as store, store.reading() as db:
        [use] = gather(db, ids["recall"]).memory
        assert {DOCUMENTS[1].text, NOTE} <= set(use.passages)
        for name in squads.CHATS:
            turns = home.sql("SELECT path FROM calls WHERE run_id = ? AND path LIKE '%/2.1/%'", ids[name])
            said = {prompt_data.user_message(db, runs.get(db, ids[name]).ref, path) for (path,) in turns}
            assert said == {"In which colours?"}


async def test_a_chat_of_a_release_has_its_history_and_stores_messages_once_it_is_resumed(version):
    # The visits end the chats of the home that they share.
    with TemporaryDirectory() as scratch, unpacked(version / "home.tar.xz", Path(scratch, "home")) as home:
        async with home.serve() as client:
            run = await client.handle("chat")
            assert await run.post("And its price?") == 0
            with pytest.raises(RefusedError, match="stores no messages"):
                await run.reply()
            await run.say("And its weight?")
            await run.cancel()
            await run.closed()
            run = await client.resume(run.run_id)
            assert (await run.say("And its size?", id="m")).number == 5
            messages = await run.messages()
    asked = [squads.TASK, "In which colours?", "And its price?", "And its weight?", "And its size?"]
    assert [each.text for each in messages[::2]] == asked
    assert [(each.role, each.status) for each in messages[1::2]] == [("assistant", "answered")] * 5


def digest(*parts):
    text = json.dumps(parts, ensure_ascii=False, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


async def test_old_and_new_content_is_stored_under_the_same_hashes(home):
    """The rows of the release prove these formulas, and those of a new run must follow them too."""
    async with home.serve() as client:
        run = await client.start(squads.WAITING["announced"], "Gęślą jaźń")
        gate = (await run.wait()).pending_approvals[0]
        await run.approve(by="ana")
        await run.result()
    assert gate.id == digest(run.run_id, gate.path)[:10]
    messages = home.sql("SELECT lineage, hash, parent, role, content FROM messages")
    assert all(key == digest(parent, role, json.loads(content)) for _, key, parent, role, content in messages)
    # The table also keeps rows under other keys, so these are the ones that hold a tool's long result.
    blobs = home.sql("SELECT lineage, hash, data FROM blobs WHERE data LIKE '%and so on and so on%'")
    assert all(key == digest(json.loads(data)) for _, key, data in blobs)
    for rows in (messages, blobs):
        assert {lineage for lineage, *_ in rows} > {run.run_id}
