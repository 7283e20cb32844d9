import threading

import pytest

from comitia import Agent, Each, Parallel, Squad, Vote
from comitia.testing import HttpError, Reply
from comitia.workflows.agent import prompt_cache

LONG = "A long contract. " * 1500
legal, finance, sales = (Agent(name, f"Read as {name}.") for name in ("legal", "finance", "sales"))


def cache_use(model):
    usages = [request.usage for request in model.requests if request.usage]
    return sorted(
        "write" if u["cache_creation_input_tokens"] else "read" if u["cache_read_input_tokens"] else "none"
        for u in usages
    )


@pytest.mark.parametrize(
    ("flow", "data", "expected"),
    [
        (Parallel(legal, finance, sales), LONG, ["read", "read", "write"]),
        (Vote(legal, legal, legal), LONG, ["read", "read", "write"]),
        (Each(Agent("clerk", LONG)), [1, 2, 3], ["read", "read", "write"]),
        (Parallel(legal, finance, Agent("quick", "Read.", tier="fast")), LONG, ["none", "read", "write"]),
        (Parallel(legal, Agent("wary", "Read.", cache=False)), LONG, ["none", "none"]),
        (Parallel(legal, finance), "Short.", ["none", "none"]),
    ],
    ids=["agents", "one agent", "instructions", "another model", "no cache", "short"],
)
def test_a_fan_out_writes_a_long_prefix_once(comitia, model, flow, data, expected):
    model.always("*", Reply('{"choice": "yes", "reason": "So."}', delay=0.1))
    assert comitia.run(Squad(name="fan", flow=flow), "Read it.", input=data).ok
    model.verify()
    assert cache_use(model) == expected
    for request in model.requests_of("legal"):
        is_shared = "read" in expected and isinstance(flow, Parallel)
        assert "Read as legal." in (request.last if is_shared else request.system)


async def test_neither_a_slow_nor_a_failed_first_call_holds_the_rest(comitia, model, monkeypatch):
    squad = Squad(name="fan", flow=Parallel(legal, finance, on_failure="continue"))
    model.script("legal", HttpError(400), Reply("Slow.", hold=(release := threading.Event())))
    model.always("finance", "Quick.")
    async with comitia.serve(squad) as client:
        monkeypatch.setattr(prompt_cache, "_LONGEST_WAIT", prompt_cache.timedelta(days=1))
        assert (await client.run(squad, "Go.", input=LONG)).output == {"legal": None, "finance": "Quick."}
        monkeypatch.setattr(prompt_cache, "_LONGEST_WAIT", prompt_cache.timedelta(seconds=1))
        run = await client.start(squad, "Go.", input=LONG)
        await model.seen("finance", 2)
        release.set()
        assert (await run.result()).output == {"legal": "Slow.", "finance": "Quick."}
