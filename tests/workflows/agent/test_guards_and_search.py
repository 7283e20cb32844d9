import itertools

import pytest

from comitia import Agent, Budget, RunFailedError, Swarm, tool
from comitia.testing import Reply, ToolCall, call
from tests.workflows.patterns.helpers import agents, finish, squad

ticks = itertools.count()


@tool
def look(at: str) -> str:
    """Look."""
    return f"Tick {next(ticks)}" if at == "clock" else "Nothing"


LOOKER = squad(Agent("looker", "Be looker.", tools=[look], max_turns=12))
researcher = Agent("researcher", "Be researcher.", web_search=2)
PAGE = {
    "type": "web_search_result",
    "url": "https://example.com/a",
    "title": "A",
    "encrypted_content": "SEALED",
}


def searching(number, text="", **options):
    blocks = [
        {
            "type": "server_tool_use",
            "id": f"srvtoolu_{number}",
            "name": "web_search",
            "input": {"query": "q"},
        },
        {"type": "web_search_tool_result", "tool_use_id": f"srvtoolu_{number}", "content": [PAGE]},
    ]
    usage = {"server_tool_use": {"web_search_requests": 1, "web_fetch_requests": 0}}
    return Reply(text, blocks=blocks, usage=usage, **options)


@pytest.mark.parametrize(
    ("places", "reason", "calls"),
    [(["wall"], "loop_detected", 5), (["wall", "door"], "loop_detected", 9), (["clock"], "max_turns", 12)],
)
async def test_repeating_a_call_is_a_loop_only_while_its_result_repeats(
    comitia, model, places, reason, calls
):
    cycle = itertools.cycle(places)
    model.always("looker", lambda _: Reply("Still looking", [ToolCall("look", {"at": next(cycle)})]))
    result, _ = await finish(comitia, LOOKER)
    assert (result.stop_reason, result.usage.calls, result.output) == (reason, calls, "Still looking")


async def test_a_paused_search_is_sent_back_unchanged_and_every_search_is_priced(comitia, model):
    tokens = {"input_tokens": 1000, "output_tokens": 100}
    paused = searching(1, stop_reason="pause_turn", thinking="Search.", **tokens)
    model.script("researcher", paused, searching(2, "Found it", **tokens))
    result, _ = await finish(comitia, squad(researcher))
    first, second = model.requests
    assert first.body["tools"] == [{"type": "web_search_20250305", "name": "web_search", "max_uses": 2}]
    assert second.body["messages"][-1]["role"] == "assistant"
    assert second.body["messages"][-1]["content"][1:] == paused.blocks
    assert (result.output, result.usage.web_searches) == ("Found it", 2)
    assert result.usage.usd == pytest.approx(2 * (0.01 + 1000 * 2e-6 + 100 * 10e-6))


async def test_endless_pauses_are_a_fault(comitia, model):
    count = itertools.count()
    model.always("researcher", lambda _: searching(next(count), stop_reason="pause_turn"))
    with pytest.raises(RunFailedError, match="paused 10 times"):
        await finish(comitia, squad(researcher))


async def test_a_search_needs_room_for_its_allowance(comitia, model):
    result, _ = await finish(comitia, squad(researcher), budget=Budget(tokens=39_000))
    assert (result.stop_reason, model.requests) == ("budget_exceeded", [])


async def test_results_beyond_the_allowance_overshoot_by_one_call_and_no_more(comitia, model):
    model.script("researcher", searching(1, stop_reason="pause_turn", input_tokens=90_000))
    result, _ = await finish(comitia, squad(researcher), budget=Budget(tokens=60_000))
    assert (result.stop_reason, result.usage.calls, result.usage.input_tokens) == (
        "budget_exceeded",
        1,
        90_000,
    )


async def test_a_receiver_is_told_of_searches_without_their_sealed_pages(comitia, model):
    (writer,) = agents("writer")
    model.script("researcher", searching(1, "See A.", calls=call("handoff_to_writer").calls))
    model.script("writer", "Done")
    await finish(comitia, squad(Swarm(researcher, {researcher: [writer]})))
    told = model.requests_of("writer")[0].text
    assert ("https://example.com/a" in told, "SEALED" in told) == (True, False)
