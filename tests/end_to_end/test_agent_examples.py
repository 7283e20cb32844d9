import asyncio
from pathlib import Path

import pytest

from comitia import load_squad
from comitia.squad.models import TIER_MODELS
from comitia.testing import HttpError, Reply, ToolCall, call
from tests.workflows.patterns.helpers import assert_estimated, delegate, finish

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name):
    return load_squad(EXAMPLES / name / "squad.yaml")


async def test_contract_analysis(comitia, model):
    squad = example("contract-analysis")
    model.script("counsel", delegate(("liability", "Clause 5"), ("privacy", "Clause 4")), "Do not sign yet.")
    model.script("liability", "Their cap is tiny.")
    model.script("privacy", "Data may go anywhere.")
    result, _ = await finish(comitia, squad, "Sign?", files=[EXAMPLES / "contract-analysis/agreement.md"])
    assert "limited to one month's fee" in model.requests_of("liability")[0].text
    assert "Data may go anywhere." in model.requests_of("counsel")[1].last
    assert (result.output, [file.name for file in result.files]) == ("Do not sign yet.", ["advice.md"])
    assert_estimated(squad, result)


async def test_legal_and_finance(comitia, model):
    squad = example("legal-and-finance")
    teams = {
        "chief": ["legal", "finance"],
        "legal_lead": ["contracts", "employment"],
        "finance_lead": ["valuation", "tax"],
    }
    for lead, workers in teams.items():
        model.script(lead, delegate(*((worker, "Assess the bakery") for worker in workers)), f"From {lead}")
    model.script("valuation", call("net_present_value", price=100, yearly_cash=[110, 121], rate=0.1))
    model.always("*", "A finding")
    result, steps = await finish(comitia, squad, "Buy the bakery?")
    assert model.requests_of("valuation")[1].last == "100"
    assert model.requests_of("chief")[1].last == "From legal_lead\nFrom finance_lead"
    assert steps["orchestrator/1.2/finance/orchestrator/1.2/tax"].details["model"] == TIER_MODELS["fast"]
    assert (result.output, result.usage.calls) == ("From chief", 11)
    assert_estimated(squad, result)


async def test_support(comitia, model):
    squad = example("support")
    model.script("front_desk", call("handoff_to_billing", state={"issue": "double charge"}))
    model.script(
        "billing",
        call("list_invoices"),
        "March was billed twice. Credit one?",
        call("credit_invoice", number="INV-32"),
        Reply("It is credited.", [ToolCall("handoff_to_technical")]),
    )
    model.script("technical", call("list_incidents"), "Credited, and exports are mended on Friday.")
    async with comitia.serve(squad) as client:
        run = await client.start(squad, "I was charged twice", context={"account": "A-100"})
        saying = asyncio.create_task(run.say("Yes. And the export is slow"))
        async for gate in run.approvals():
            await run.approve(gate.id, by="ana")
            break
        answer = await saying
        await run.say(end=True)
        result = await run.result()
    model.verify()
    told = model.requests[-1].text
    assert all(fact in told for fact in ("double charge", "INV-32 is credited.", "due on Friday"))
    assert "INV-33" not in told
    assert (answer.agent, answer.text) == ("technical", result.output)


@pytest.mark.parametrize(
    ("ballot", "gates", "ending"),
    [
        ({"choice": "clear", "reason": "Fine."}, [], {"may_merge": True, "accepted_findings": None}),
        (
            {"choice": "flagged", "reason": "SQL."},
            ["Line 14"],
            {"may_merge": True, "accepted_findings": "Line 14"},
        ),
        (HttpError(400), [], None),
    ],
)
async def test_security_review(comitia, model, ballot, gates, ending):
    squad, subjects = example("security-review"), []
    model.script("injection", ballot)
    model.always("reporter", "Line 14")
    model.always("*", {"choice": "clear", "reason": "Fine."})
    async with comitia.serve(squad) as client:
        run = await client.start(squad, "Review", files=[EXAMPLES / "security-review/change.txt"])
        async for gate in run.approvals():
            subjects.append(gate.subject)
            await run.approve(gate.id, by="ana")
        result = await run.result()
    assert "search_orders" in model.requests_of("access")[0].text
    assert (subjects, result.output, result.ok) == (gates, ending, ending is not None)


async def test_translate(comitia, model):
    squad = example("translate")
    model.script("drafter", "We close on 3 May.")
    model.script("translator", "Zamykamy 5 maja.", "Zamykamy 3 maja.")
    model.script(
        "checker", {"approved": False, "reason": "Wrong day."}, {"approved": True, "reason": "Right."}
    )
    result, _ = await finish(comitia, squad, "Translate into Polish a notice that we close on 3 May")
    models = [request.body["model"] for request in model.requests_of("translator")]
    assert models == [TIER_MODELS["fast"], TIER_MODELS["standard"]]
    assert "We close on 3 May." in model.requests_of("checker")[1].text
    assert result.output == "Zamykamy 3 maja."
    assert sorted(file.name for file in result.files) == ["original.md", "translation.md"]
