import pytest
from anthropic import Anthropic, AsyncAnthropic

from comitia import (
    Agent,
    Budget,
    Each,
    InputError,
    Pipeline,
    RunFailedError,
    Settings,
    SquadError,
    load_squad,
)
from comitia.claude.endpoints import Endpoints
from comitia.testing import Reply, ScriptedModel, StreamError
from comitia.worker.doctor import diagnose
from tests.helpers import finish, squad

NEAR, FAR = Agent("near", "Write.", model="small"), Agent("far", "Edit.")


@pytest.fixture
def local():
    with ScriptedModel() as server:
        server.always("*", "Local.")
        yield server


@pytest.mark.parametrize("batch", [False, True])
async def test_each_model_is_called_on_its_own_endpoint(comitia, model, local, batch):
    model.always("*", "Remote.")
    flow = Each({"parallel": {"branches": ["near", "far"]}}, batch=batch)
    async with (
        AsyncAnthropic(base_url=local.url, api_key="own") as own,
        comitia.serve(model_client={"small": own}) as client,
    ):
        result = await client.run(squad(flow, agents=[NEAR, FAR]), "Go", input=["a", "b"])
    assert result.ok
    assert (local.counts, model.counts) == ({"near": 2}, {"far": 2})


async def test_a_named_server_counts_and_answers_and_never_sees_the_key(comitia, model, local, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "the-secret-key")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "the-secret-token")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
    comitia.settings.model_client = f" small = {local.url} ,"
    model.script("far", "Remote.")
    model.tokenize(1, model="small")
    async with comitia.serve(model_client=None) as client:
        result = await client.run(squad(Pipeline(NEAR, FAR)), "Long. " * 2000, budget=Budget(tokens=9000))
    assert result.output == "Remote."
    assert "secret" not in str(local.requests[0].headers)
    assert "secret" in str(model.requests[0].headers)


async def test_only_an_unlisted_model_needs_a_key(comitia, local):
    comitia.settings.model_client = f"small={local.url}"
    async with comitia.serve(model_client=None) as client:
        with pytest.raises(RunFailedError, match=r"ANTHROPIC_API_KEY.*claude-sonnet-5-6"):
            await client.run(squad(Pipeline(NEAR, FAR)), "Go")
        assert local.requests == []
        assert (await client.run(squad(Pipeline(NEAR, FAR)), "Go", rehearse=True)).ok
        assert (await client.run(squad(NEAR), "Go")).output == "Local."
    found = next(each for each in await diagnose(comitia.settings, "queue") if each.check == "model")
    assert found.verdict == "warning"
    assert "claude-sonnet-5-6 cannot be called" in found.message
    assert "work for small" in found.message


@pytest.mark.parametrize(
    "setting", ["small=", "=os:sep", "a=os:sep,b", "a=os:sep,a=os:sep", "a=localhost:80"]
)
def test_a_bad_map_is_named(setting):
    with pytest.raises(InputError, match="COMITIA_MODEL_CLIENT"):
        Endpoints(Settings(model_client=setting))


def test_a_bad_client_in_a_map_is_named():
    with Anthropic(api_key="x") as blocking, pytest.raises(InputError, match="for 'small' is a Anthropic"):
        Endpoints(Settings(), {"small": blocking})


@pytest.mark.parametrize(
    ("asked", "said", "factor"),
    [
        (None, "global", 1),
        (None, "not_available", 1),
        (None, "us", 1.1),
        ("us", "us", 1.1),
        ("us", None, 1.1),
    ],
)
async def test_a_region_is_reserved_and_charged(comitia, model, asked, said, factor):
    def greedy(request):
        room = request.body["max_tokens"]
        return Reply("Done.", input_tokens=100, output_tokens=room, usage={"inference_geo": said})

    model.always("writer", greedy)
    writer = Agent("writer", "Write.", request={"inference_geo": asked})
    result, _ = await finish(comitia, squad(writer), budget=Budget(usd=0.05))
    (request,) = model.requests
    assert request.body.get("inference_geo") == asked
    assert result.usage.usd == pytest.approx(factor * (100 * 2 + request.body["max_tokens"] * 10) / 1e6)
    assert 0.04 < result.usage.usd <= 0.05


async def test_a_file_chooses_the_hour_and_the_region(comitia, model, tmp_path):
    (tmp_path / "squad.yaml").write_text(
        f"name: long\nflow: reader\nagents:\n  reader:\n    instructions: {'Read. ' * 4000}\n"
        "    cache: 1h\n    max_tokens: 600\n    request: {inference_geo: us, service_tier: standard_only}\n"
    )
    reader = load_squad(tmp_path / "squad.yaml")
    model.script("reader", "One.", StreamError("Half"), "Two.")
    # That pays for the counted prompt at the rate for five minutes, and not at that for an hour.
    stopped, _ = await finish(comitia, reader, budget=Budget(usd=0.027))
    first, _ = await finish(comitia, reader, budget=Budget(usd=0.04))
    model.age_cache(1800)
    second, report = await finish(comitia, reader)
    model.verify()
    assert (stopped.stop_reason, model.requests[0].body["service_tier"]) == (
        "budget_exceeded",
        "standard_only",
    )
    used, broken = first.usage, report.calls[0].usage
    assert second.usage.cache_read_tokens == 2 * used.cache_write_1h_tokens == 12_000
    assert used.usd == pytest.approx(1.1 * (6000 * 4 + used.input_tokens * 2 + used.output_tokens * 10) / 1e6)
    assert broken.usd == pytest.approx(
        1.1 * (600 + broken.input_tokens * 2 + broken.output_tokens * 10) / 1e6
    )


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"cache": "2h"}, "1h for an hour"),
        ({"request": {"inference_geo": "mars"}}, "global"),
        ({"request": {"inference_goe": "us"}}, "inference_geo"),
    ],
)
def test_a_bad_setting_is_refused_with_its_remedy(options, remedy):
    with pytest.raises(SquadError, match=remedy):
        Agent("writer", "Write.", **options)
