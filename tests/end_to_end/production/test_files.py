"""Files in S3, and pruning."""

import os
import time
from contextlib import closing
from datetime import timedelta

import pytest
from sqlalchemy import func, select

from comitia import Budget, NotFoundError, Settings, UnavailableError
from comitia.store.database import Store
from comitia.store.records import retention
from tests.end_to_end.production.squads import FULL, GATED, SOLO, approved, script_full

AT_ONCE = timedelta(0)


async def test_a_run_keeps_its_files_in_s3_until_it_is_pruned(s3, comitia, model, tmp_path):
    comitia.settings.artifacts_url = f"{s3.url}/team"
    script_full(model)
    with closing(Store(Settings(home=tmp_path / "other", artifacts_url=f"{s3.url}/team"))) as neighbour:
        theirs = neighbour.artifacts.put("brief.txt", b"The brief.")
        async with comitia.serve(FULL) as client:
            run = await client.start(FULL, "Go", files=[("brief.txt", b"The brief.")])
            await approved(run)
            assert await run.read_file("notes.txt") == b"Notes on otters"
            assert "The brief." in str(model.requests_of("critic")[0].body)
            assert retention.prune(client.store, AT_ONCE).files == 2
            with pytest.raises(NotFoundError, match=r"brief\.txt"):
                client.store.artifacts.get(theirs)
        assert neighbour.artifacts.get(theirs) == b"The brief."
    assert not (comitia.settings.home / "artifacts").exists()


async def test_a_worker_that_cannot_see_the_files_does_not_start(s3, comitia, monkeypatch):
    comitia.settings.artifacts_url = s3.url
    with closing(Store(comitia.settings)) as store:
        store.require_artifacts()
    comitia.settings.artifacts_url = f"{s3.url}/mistyped"
    with pytest.raises(UnavailableError, match=r"were put in s3://comitia/\w+, .*COMITIA_ARTIFACTS_URL"):
        async with comitia.serve(SOLO):
            pass
    comitia.settings.artifacts_url = s3.url
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-wrong-secret")
    with pytest.raises(UnavailableError, match="AWS_SECRET_ACCESS_KEY") as raised:
        async with comitia.serve(SOLO):
            pass
    assert "a-wrong-secret" not in str(raised.value)


def counts(store):
    with store.reading() as db:
        return {t.name: db.scalar(select(func.count()).select_from(t)) for t in retention.all_tables()}


async def test_prune_takes_whole_lineages_and_spares_all_that_open_runs_need(
    either_store, comitia, model, command
):
    shared = [("shared.txt", b"Both read this.")]
    script_full(model)
    model.always("writer", "Written.")
    async with comitia.serve(FULL, SOLO) as client:
        store = client.store
        ended = await client.run(SOLO, "Go", files=[*shared, ("own.txt", b"Only one reads this.")])
        parent = await client.start(FULL, "Go", files=shared, budget=Budget(calls=2))
        await parent.result()
        resumed = await client.resume(parent.run_id, budget=Budget(calls=9))
        assert (await resumed.wait()).status == "waiting_human"
        assert (await command("prune", "--older-than", "1d"))[1]["runs"] == 0

        before = counts(store)
        _, planned = await command("prune", "--older-than", "0.001s", "--dry-run")
        assert counts(store) == before
        _, done = await command("prune", "--older-than", "0.001s")
        assert (done["runs"], done["files"], done["bytes"]) == (1, 1, len("Only one reads this."))
        assert (done["rows"], done["files"]) == (planned["rows"], planned["files"])
        assert (
            {run.run_id for run in await client.list()} == {parent.run_id, resumed.run_id} != {ended.run_id}
        )

        assert (await approved(resumed)).usage.calls == 4
        assert await resumed.read_file("notes.txt") == b"Notes on otters"
        assert retention.prune(store, AT_ONCE).runs == 2
        assert {name for name, rows in counts(store).items() if rows} == {"facts"}
        assert store.artifacts.listing() == []
    model.verify()


async def test_prune_spares_uploads_that_a_run_may_yet_claim(comitia, model):
    model.always("drafter", "Draft.")
    async with comitia.serve(GATED) as client:
        artifacts = client.store.artifacts
        await approved(await client.start(GATED, "Go", files=[("a.txt", b"again")]))
        files = {word: artifacts.put("a.txt", word.encode()) for word in ("again", "new", "lost", "pinned")}
        await client.store.write(retention.pin, "a schedule", [files["pinned"]])
        (artifacts.folder / "README").write_text("Not Comitia's.")
        for name in (files["lost"].sha256, files["pinned"].sha256, "README"):
            os.utime(artifacts.folder / name, (0, time.time() - 31 * 86_400))
        assert retention.prune(client.store, AT_ONCE).runs == 1
    left = {path.read_text() for path in artifacts.folder.iterdir()}
    assert left == {"again", "new", "pinned", "Not Comitia's."}
