"""Users' types on their way through gates, references, edits and the store, in real runs."""

import json

import pytest
from pydantic import BaseModel, SecretStr, create_model, field_validator

from comitia import Agent, Approval, Each, From, Parallel, Pipeline, RunFailedError, Step, ToolStep, tool
from comitia.testing import call
from tests.helpers import finish, gates, squad
from tests.squad import features
from tests.squad.features import GIVEN, contents

STEADY = [model for model in GIVEN if model is not features.Chance]
Everything = create_model("Everything", **{model.__name__: model for model in STEADY})
REPLY = {model.__name__: GIVEN[model] for model in STEADY}


def expected(model=Everything, given=REPLY):
    return contents(model.model_validate_json(json.dumps(given)))


def with_n(data, n):
    return {name: part | {"n": n} for name, part in data.items()}


@pytest.mark.parametrize("edits", [False, True])
async def test_a_gated_tool_runs_with_the_values_given(comitia, model, edits):
    ran = []

    @tool(approval=True)
    def act(order: Everything, chance: features.Chance, password: SecretStr, note: str = None) -> str:  # noqa: RUF013
        ran.append((order, chance, password.get_secret_value(), note))
        return "done"

    model.script("clerk", call("act", order=REPLY, chance={"label": "x"}, password="hush"), "Done.")
    async with comitia.serve(squad(Agent("clerk", "Help.", tools=[act]))) as client:
        run = await client.start("test", "Act")
        (gate,) = await gates(run)
        await run.approve(
            by="ana", edit=gate.subject | {"order": with_n(gate.subject["order"], 2)} if edits else None
        )
        await run.result()
        report = await run.report()
    ((order, chance, *rest),) = ran
    assert contents(order) == expected(given=with_n(REPLY, 2) if edits else REPLY)
    assert (chance.model_dump(mode="json"), rest) == (gate.subject["chance"], ["hush", None])
    assert "hush" not in repr([gate, report.approvals, report.tool_calls, model.requests[1].last])


async def test_an_approval_is_not_reused_for_another_secret(comitia):
    @tool(approval=True)
    def log_in(password: SecretStr) -> None: ...

    def subjects(password):
        return squad(ToolStep(log_in, {"password": password}))

    async with comitia.serve(tools=[log_in]) as client:
        run = await client.start(subjects("one"), "Go")
        (first,) = await gates(run)
        await run.approve(by="ana")
        await run.result()
        (second,) = await gates(resumed := await client.resume(run.run_id, squad=subjects("two")))
        await resumed.reject(by="ana")
        assert (await resumed.result()).stop_reason == "rejected"
    assert first.subject == second.subject == {"password": "**********"}


@pytest.mark.usefixtures("either_store")
async def test_a_reply_reaches_the_client_as_it_was_validated_once(comitia, model):
    model.script("writer", REPLY)
    flow = squad(Pipeline(Agent("writer", "Write.", output=Everything), Approval()), output=Everything)
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Write")
        (gate,) = await gates(run)
        await run.approve(by="ana", edit=with_n(gate.subject, 2))
        result, report = await run.result(), await run.report()
        untyped = await (await client.handle(run.run_id)).result()
    assert contents(result.output) == expected(given=with_n(REPLY, 2))
    assert untyped.output["Aliases"]["totalCents"] == 4200
    assert "hush" not in repr([untyped, report.approvals])


async def test_references_hand_typed_values_to_tools_unchanged(comitia, model):
    got = []

    @tool(approval=True)
    def book(whole: Everything, part: features.Scaled, login: features.Login) -> None:
        got.extend([whole, part, login.password.get_secret_value()])

    paths = {"whole": "steps.w", "part": "input.left.Scaled", "login": "steps.w.Secrets.logins[1]"}
    model.script("writer", REPLY)
    writer = Step(Agent("writer", "Write.", output=Everything), id="w")
    fan_out = Parallel(Step(tool(lambda given: 1, name="other")), Approval(id="left"))
    flow = squad(
        Pipeline(writer, fan_out, ToolStep(book, {name: From(path) for name, path in paths.items()}))
    )
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Book")
        async for gate in run.approvals():
            await run.approve(gate.id, by="ana")
        assert (await run.result()).ok
    assert contents(got) == [expected(), expected(features.Scaled, GIVEN[features.Scaled]), contents("hush2")]


async def test_a_tools_result_reaches_the_client_through_an_edit_and_an_each(comitia):
    class Row(BaseModel):
        output: features.Scaled

    @tool
    def fetch(task: str) -> list[features.Scaled]:
        return [features.Scaled(cents=n, each=[]) for n in (1, 2)]

    @tool
    def keep(order: features.Scaled) -> features.Scaled:
        return order

    flow = squad(Pipeline(fetch, Approval(), Each(keep)))
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Fetch", output=list[Row])
        (gate,) = await gates(run)
        await run.approve(by="ana", edit=[gate.subject[0], gate.subject[1] | {"n": 5}])
        result = await run.result()
    assert [(row.output.n, row.output.cents, row.output.fee) for row in result.output] == [
        (1, 100, 7),
        (5, 200, 7),
    ]


class Quote(BaseModel):
    currency: str

    @field_validator("currency")
    @classmethod
    def has_a_rate(cls, currency):
        return {"eur": "EUR", "EUR": "EUR"}[currency]


async def test_a_validator_that_raises_is_named_and_does_not_stop_a_rehearsal(comitia, model):
    model.always("quoter", {"currency": "XYZ"})
    flow = squad(Agent("quoter", "Quote.", output=Quote), output=Quote)
    with pytest.raises(RunFailedError, match=r"InvalidOutput.*Quote.has_a_rate.*KeyError\('XYZ'\)"):
        await finish(comitia, flow)
    result, _ = await finish(comitia, flow, rehearse=True)
    assert (result.ok, result.output) == (True, {"currency": "placeholder"})
