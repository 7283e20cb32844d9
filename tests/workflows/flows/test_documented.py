"""The flows in the manual and the order example do what they say."""

import re
from pathlib import Path

import pytest

from comitia import Review, SquadError, Vote, load_squad
from comitia.squad.draw import draw_text
from comitia.squad.estimate import call_range
from comitia.testing import HttpError
from tests.helpers import NO, YES, agents, ballot, idle_client, squad
from tests.processes import WorkerProcess

ROOT = Path(__file__).parents[3]
ORDER = ROOT / "examples" / "order"
BLOCKS = re.findall(r"```python\n(.*?)```", (ROOT / "docs/flows.md").read_text(encoding="utf-8"), re.DOTALL)


def defined_by(*blocks):
    names = {"__name__": "manual"}
    exec("\n".join(blocks), names)
    return names


async def test_the_order_example_is_one_run_through_a_killed_worker(comitia, model):
    assert sum(len(file.read_text().splitlines()) for file in ORDER.glob("*.*")) <= 30
    model.script("seller", HttpError(400), "chairs")
    model.script("backup", "Far too long. " * 50)
    model.always("courier", "by rail")
    async with idle_client(comitia) as client:
        async with WorkerProcess(comitia, ORDER):
            run = await client.start("order", "Ten chairs")
            assert [event.name for event in (await run.wait()).awaited_events] == ["paid"]
        asked = len(model.requests)
        async with WorkerProcess(comitia, ORDER):
            await run.send("paid", id="charge-1")
            result, report, runs = await run.result(), await run.report(), await client.list()
            assert len(model.requests) == asked
            model.script("seller", "tables")
            unpaid = await client.run("order", "Two tables", context={"patience": 0.1})
    assert (result.output, unpaid.output) == ("Done: Ship chairs by rail", "Done: Release tables")
    assert [call.arguments["instruction"].split()[0] for call in report.tool_calls] == ["Reserve", "Ship"]
    assert [found.run_id for found in runs] == [run.run_id]
    assert 0 < result.usage.usd == pytest.approx(sum(entry.usage.usd for entry in report.calls))
    assert {entry.agent for entry in report.calls} == {"seller", "backup", "courier"}


def test_the_first_flow_in_the_manual_runs(comitia, model):
    model.script("writer", "First", "Second")
    model.script("critic", NO, YES)
    result = comitia.run(defined_by(BLOCKS[0])["squad"], "Announce it", approve=True, events={"paid": None})
    assert result.output == "https://example.com/posts/1"


REVIEWS = [
    {"writer": ["One", "Two"], "critic": [NO, "approved", YES]},
    {"writer": list("ABCDE"), "critic": [NO] * 5},
    {"writer": ["One"], "critic": [HttpError(400)]},
]
YEA, NAY, DOWN = ballot("yes"), ballot("no"), HttpError(400)
VOTES = [
    dict(zip(("lawyer", "banker", "buyer"), replies, strict=True))
    for replies in (
        ([YEA], [NAY], [ballot("maybe"), NAY]),
        ([YEA], [NAY], [DOWN]),
        ([YEA], [DOWN], [DOWN]),
    )
]


async def test_review_and_vote_as_flows_behave_as_the_built_in_ones(comitia, model):
    imports, *rewritten = BLOCKS[-3:]
    assert max(len(block.splitlines()) for block in rewritten) <= 15
    names, crew = defined_by(imports, *rewritten), agents("writer critic lawyer banker buyer")
    pairs = [
        (names["review"], Review("writer", "critic"), REVIEWS),
        (names["vote"], Vote("lawyer", "banker", "buyer", choices=["yes", "no"]), VOTES),
    ]

    async def ending(client, node, script):
        for agent, replies in script.items():
            model.script(agent, *replies)
        run = await client.start(squad(node, agents=crew), "The task")
        state = await run.wait()
        model.verify()
        if state.error:
            return state.error.kind, state.usage.calls
        result = await run.result()
        return result.stop_reason, result.ok, result.output, result.unverified, result.usage.calls

    reasons = []
    async with comitia.serve(tools=[names["review"], names["vote"]]) as client:
        for own, built_in, scripts in pairs:
            for script in scripts:
                found = await ending(client, own, script)
                assert found == await ending(client, built_in, script)
                reasons.append(found[0])
    assert reasons == ["done", "max_rounds", "ModelRejected", "done", "tie", "no_quorum"]


def test_a_check_sees_into_a_flow_and_names_the_line_of_its_mistake(tmp_path):
    order = load_squad(ORDER / "squad.yaml")
    assert re.search(r"flow order\n.*seller.*\n.*backup.*\n.*courier.*\n.*tool warehouse", draw_text(order))
    assert call_range(order) == (0, None)
    (tmp_path / "tools.py").write_text(
        "from comitia import flow\n"
        "@flow(uses=['writter'])\nasync def typo(run): ...\n"
        "@flow(uses=['again'])\nasync def again(run): ...\n"
    )
    for named, words in {
        "typo": r"tools.py:2: flow.typo.uses: .*Did you mean 'writer'",
        "{flow: again}": r"tools.py:4: .*uses itself: again → again",
        "{flow: tyop}": r"squad.yaml:3: .*Did you mean 'typo'",
        "{tool: typo}": "'typo' is a flow",
        "{wait: {event: paid, for: 3d}}": "either 'event'",
    }.items():
        (file := tmp_path / "squad.yaml").write_text(
            f"name: x\nagents: {{writer: {{instructions: W.}}}}\nflow: {named}"
        )
        with pytest.raises(SquadError, match=words):
            load_squad(file)
