import re

import pytest

from comitia import Agent, Budget, Pipeline, Price, RunFailedError, Step, tool
from comitia.squad.models import TIER_MODELS
from comitia.testing import Reply, ToolCall, call
from tests.workflows.patterns.helpers import agents, block_types, finish, impose, in_every_condition, squad

TASK = "Read the pages, {exactly} as written."


@tool
def read(page: int, size: int = 100) -> str:
    """Read a page."""
    return f"PAGE-{page} " + "word " * size


def reader(**options):
    return Agent("reader", "Be reader.", tools=[read], **options)


def reads(page, **options):
    return Reply(calls=[ToolCall("read", {"page": page})], thinking="PRIVATE", **options)


@in_every_condition
async def test_a_long_conversation_is_summarised_into_a_fresh_one(comitia, model, condition):
    impose(comitia, condition)
    model.script("reader", reads(1), reads(2), reads(3, input_tokens=1500), reads(4), "Read them all")
    model.script("summariser", "THE-SUMMARY")
    result, steps = await finish(comitia, squad(reader(compact_at=1200)), TASK)
    (summarising,), (*_, fresh, last) = model.requests_of("summariser"), model.requests_of("reader")
    assert summarising.body["model"] == TIER_MODELS["fast"]
    assert re.findall(r'"page":\d|PAGE-\d', summarising.text) == ['"page":1', "PAGE-1", '"page":2', "PAGE-2"]
    assert re.findall(r'"page":\d|PAGE-\d', fresh.text) == ['"page":3', "PAGE-3"]
    assert "PRIVATE" not in summarising.text
    assert block_types(fresh) == {"text"}
    assert f"<task>\n{TASK}\n</task>" in fresh.text
    assert "<summary>\nTHE-SUMMARY" in fresh.text
    assert block_types(last) == {"text", "thinking", "tool_use", "tool_result"}
    assert steps["reader"].details["compactions"] == 1
    assert steps["reader/compaction/1/summariser"].usage.calls == 1
    assert (result.output, result.usage.calls) == ("Read them all", 6)
    assert result.usage.by_agent["summariser"].usd > 0


async def test_by_default_it_happens_at_four_fifths_of_the_window(comitia, model):
    model.script("reader", reads(1, input_tokens=795_000), reads(2, input_tokens=800_000), "Done")
    model.script("summariser", "THE-SUMMARY")
    await finish(comitia, squad(reader()))
    assert [request.agent for request in model.requests] == ["reader", "reader", "summariser", "reader"]


async def test_what_the_summariser_cannot_read_at_once_is_read_in_pieces(comitia, model):
    small = {TIER_MODELS["fast"]: Price(input=1, output=1, context_window=50_000)}
    model.script("reader", call("read", page=1, size=12_000), "Done")
    model.script("summariser", "PART-1", "PART-2", "PART-3")
    await finish(comitia, squad(reader(compact_at=5000), prices=small))
    pieces = model.requests_of("summariser")
    inputs = [re.search(r"<input>\n(.*)\n</input>", piece.last, re.DOTALL)[1] for piece in pieces]
    assert "".join(inputs).count("word") == 12_000
    assert all(len(piece.text) < 40_000 for piece in pieces)
    assert "PART-2" in pieces[2].text
    assert "PART-3" in model.requests[-1].text


async def test_a_task_that_is_itself_over_the_limit_is_not_summarised_at_every_turn(comitia, model):
    model.script("reader", *(call("read", page=page, size=1) for page in range(5)), "Done")
    model.script("summariser", "THE-SUMMARY")
    result, _ = await finish(comitia, squad(reader(compact_at=5000)), "Long. " * 4000)
    assert result.ok


async def test_an_overflow_is_compacted_once_and_then_is_a_fault(comitia, model):
    overflow = Reply("Cut", stop_reason="model_context_window_exceeded")
    model.script("reader", reads(1), overflow, overflow)
    model.script("summariser", "THE-SUMMARY")
    with pytest.raises(RunFailedError, match="ContextExceeded"):
        await finish(comitia, squad(reader()))
    model.verify()
    assert "THE-SUMMARY" in model.requests[-1].text


@pytest.mark.parametrize("calls", [1, 2])
@pytest.mark.parametrize("owner", ["run", "agent"])
async def test_the_summary_is_inside_every_budget(comitia, model, owner, calls):
    budgets = {owner: Budget(calls=calls)}
    model.script("reader", reads(1, input_tokens=2000))
    model.always("summariser", "THE-SUMMARY")
    capped = squad(reader(compact_at=1000, budget=budgets.get("agent")), budget=budgets.get("run", Budget()))
    result, _ = await finish(comitia, capped)
    assert (result.stop_reason, result.output, result.usage.calls) == ("budget_exceeded", None, calls)


async def test_a_stage_gets_a_summary_only_of_an_input_that_is_too_long(comitia, model):
    comitia.settings.history_events = 1
    first, second, third = agents("first second third")
    model.script("first", "FINDING " * 1000)
    model.script("summariser", "THE-SUMMARY")
    model.script("second", "SHORT")
    model.script("third", "Done")
    flow = Pipeline(first, Step(second, summarize=200), Step(third, summarize=200))
    await finish(comitia, squad(flow))
    assert model.requests_of("summariser")[0].text.count("FINDING") == 1000
    assert model.requests_of("second")[0].last.endswith('<input from="first">\nTHE-SUMMARY\n</input>')
    assert "SHORT" in model.requests_of("third")[0].last
