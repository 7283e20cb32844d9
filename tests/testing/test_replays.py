"""An exported run is replayed as a regression test, in another store."""

import asyncio
import json

import pytest

from comitia import (
    Agent,
    Approval,
    Chat,
    Debate,
    Flow,
    InputError,
    Pipeline,
    Step,
    ToolContext,
    ToolError,
    deps,
    flow,
    tool,
)
from comitia.testing import call
from comitia.testing.harness import Harness
from tests.helpers import agents, squad

ACTS = []


@deps
def connection():
    ACTS.append("connected")
    yield None


@tool(approval=True)
def refund(amount: int, ctx: ToolContext) -> str:
    ACTS.append(amount)
    ctx.save("receipt.txt", f"{amount} paid")
    return f"Refunded {amount}."


@tool
def publish(text: str) -> str:
    if text == "Bad":
        raise ToolError("It is refused.")
    ACTS.append(text)
    return f"Published: {text}"


def desk(instructions="Refund.", *last):
    clerk = Agent("clerk", instructions, tools=[refund])
    stages = last or (Approval("Publish?"), Step(publish, save="answer.md"))
    return squad(
        Pipeline(Debate(*agents("pro con"), judge=agents("judge")[0]), clerk, *stages), deps=connection
    )


@pytest.fixture
def export(comitia, model, tmp_path):
    """Give a function that runs a squad in another store, with other models, and exports the run."""
    settings = comitia.settings.model_copy(
        update={"home": tmp_path / "production", "model_standard": "claude-opus-5-6"}
    )
    production = Harness(model, comitia.address, settings)

    async def run(team, says=(), event=None, **options):
        async with production.serve(team) as client:
            started = await client.start(team, "Refund order 7", files=[("order.txt", b"Seven")], **options)
            if event:
                await started.send(*event)
            for text in says:
                await started.say(text, end=text is says[-1])
            async for gate in started.approvals():
                if gate.kind == "question":
                    await started.answer(gate.id, "Blue", by="ana")
                    continue
                await started.approve(
                    gate.id, by="ana", comment="Be brief.", edit={"amount": 40} if gate.tool else "Zażółć"
                )
            await started.closed()
            (tmp_path / "run.json").write_bytes(await started.export())
        ACTS.clear()
        return tmp_path / "run.json"

    return lambda team, **options: asyncio.run(run(team, **options))


def test_a_replay_calls_no_model_and_no_tool_and_names_each_regression(comitia, model, export):
    model.always("*", lambda asked: f"Said at {asked.step}")
    model.script("clerk", call("refund", amount=50), "Refunded.")
    file, calls = export(desk()), len(model.requests)
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))

    replay = comitia.replay(file, desk())
    assert replay.result.output == replay.recorded.output == "Published: Zażółć"
    assert [made.arguments for made in replay.report.tool_calls] == [{"amount": 40}, {"text": "Zażółć"}]
    assert len(model.requests) == calls and not any(step.reused for step in replay.report.steps)

    with pytest.raises(
        AssertionError, match=r"(?s)'clerk' was asked.*-Refund\.\n +\+Never refund\..*no longer"
    ):
        comitia.replay(file, desk("Never refund."))
    ungated = comitia.replay(file, desk("Refund.", publish), exact=False)
    assert [line.split(":")[0].split("\n")[0] for line in ungated.differences] == [
        "pipeline/publish called 'publish' as the run never did",
        "pipeline/publish no longer calls 'publish' with {\"text\"",
        "The output differs.",
        "The file 'answer.md' is no longer saved.",
    ]
    assert ACTS == []
    with pytest.raises(InputError, match="Unknown tool 'refund'"):
        comitia.replay(file)


def test_a_conversation_and_an_agents_question_are_replayed(comitia, model, export):
    model.always("*", lambda asked: f"Heard: {asked.last[-40:]}")
    model.script("packer", call("ask_person", question="Which colour?"))
    team = squad(Pipeline(Chat(Agent("host", "Talk.")), Agent("packer", "Pack.", can_ask=True)))
    file, calls = export(team, says=["A kettle", "Two of them"]), len(model.requests)
    replay = comitia.replay(file, team)
    assert "Blue" in replay.result.output and len(model.requests) == calls == 5
    assert [said.text for said in replay.report.messages if said.role == "user"][1:] == [
        "A kettle",
        "Two of them",
    ]


@flow(uses=[*agents("left right"), publish])
async def checkout(run: Flow, brief: str) -> str:
    winner = await run.race(run.step("left", brief), run.step("right", brief))
    payment = await run.event("paid", timeout="1h")
    return await run.step(
        "publish", await run.approve(f"{winner} {payment} {run.now()}", "Publish?") + winner
    )


def test_a_flow_is_replayed_with_its_race_its_event_and_its_clock(comitia, model, export):
    model.always("*", lambda asked: asked.agent)
    file = export(squad(checkout), event=("paid", {"cents": 5}))
    replay = comitia.replay(file, squad(checkout))
    assert replay.result.output.startswith("Published: Zażółć") and ACTS == []
    assert "'cents': 5" in replay.report.approvals[0].subject


def test_a_run_that_failed_or_met_its_budget_ends_in_the_same_way(comitia, model, export):
    model.always("*", "Bad")
    team = squad(Pipeline(*agents("first second"), publish))
    assert comitia.replay(export(team), team).report.run.error.kind == "ToolFailed"
    assert comitia.replay(export(team, budget={"calls": 1}), team).result.stop_reason == "budget_exceeded"
    assert len(model.requests) == 3


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "not a whole export"),
        ('{"run": 1}', "not a whole"),
        (json.dumps({"comitia_export": 2}), "Upgrade"),
    ],
)
def test_another_file_is_refused(comitia, tmp_path, content, said):
    (tmp_path / "run.json").write_text(content)
    with pytest.raises(InputError, match=said):
        comitia.replay(tmp_path / "run.json")
