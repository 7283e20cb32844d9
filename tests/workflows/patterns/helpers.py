import pytest

from comitia import Agent, Squad
from comitia.squad.estimate import call_range
from comitia.testing import Reply, ToolCall

# Each of these must give the same result: as is, checkpointed at every step, and rebuilt from history.
CONDITIONS = {"plain": {}, "continued": {"history_events": 1}, "replayed": {"cached_runs": 0}}
in_every_condition = pytest.mark.parametrize("condition", CONDITIONS)


def impose(comitia, condition):
    for name, value in CONDITIONS[condition].items():
        setattr(comitia.settings, name, value)


def agents(names, **options):
    return [Agent(name, f"Be {name}.", **options) for name in names.split()]


def squad(flow, **fields):
    return Squad(name="test", flow=flow, **fields)


def delegate(*pairs, **options):
    return Reply(calls=[ToolCall(worker, {"task": task}) for worker, task in pairs], **options)


def results(request):
    """Return the tool results of a request's last turn, as (text, is_error)."""
    blocks = request.body["messages"][-1]["content"]
    return [(b["content"], b.get("is_error", False)) for b in blocks if b["type"] == "tool_result"]


def block_types(request):
    return {block["type"] for message in request.body["messages"] for block in message["content"]}


async def finish(comitia, squad, task="The task", **options):
    """Run a squad that has no gates, and return its result and its steps by path."""
    async with comitia.serve(squad) as client:
        run = await client.start(squad, task, **options)
        result, report = await run.result(), await run.report()
    comitia.model.verify()
    return result, {step.path: step for step in report.steps}


def assert_estimated(squad, result):
    least, most = call_range(squad)
    assert least <= result.usage.calls <= most
