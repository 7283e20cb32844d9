"""What changes in a deploy, while runs wait."""

import logging

from comitia import Agent, Approval, Pipeline, tool
from comitia.quality.cost import cost_report
from comitia.quality.scope import Scope
from comitia.squad.tools.versions import version_of
from tests.helpers import gates, squad


@tool(name="pay", approval=lambda amount: len(amount) > 9)
def first(amount: str) -> str:
    """Pay."""
    return f"Paid {amount}"


@tool(name="pay", approval=lambda amount: len(amount) > 9)
def tidied(amount: str) -> str:
    """Pay."""
    # Only this comment and the brackets are new.
    return (f"Paid {amount}")  # fmt: skip


@tool(name="pay", approval=lambda amount: len(amount) > 99)
def changed(amount: str, currency: str = "EUR") -> str:
    """Pay."""
    return f"Paid {amount} {currency}"


def desk(pay, instructions="Count."):
    return squad(Pipeline(Agent("clerk", instructions), Approval("Pay?"), pay))


def test_a_tool_with_no_source_or_of_any_form_has_a_version():
    made = {}
    exec("def typed(text: str): return text", made)
    forms = [tool(made["typed"]), tool(lambda: 1, name="one"), tool(lambda: 2, name="one"), first, changed]
    assert len({str(version_of(form)) for form in forms}) >= 4


async def test_a_starting_worker_names_the_runs_under_which_a_tool_has_changed(comitia, model, caplog):
    model.always("clerk", "5")

    async def deploy(flow, **options):
        """Start a worker and a run that waits. Return the run, and what the worker warned of."""
        caplog.clear()
        with caplog.at_level(logging.WARNING, "comitia"):
            async with comitia.serve(flow) as client:
                run = await client.start(flow, "Pay", **options)
                await gates(run)
                return await run.summary(), [line for line in caplog.messages if "Open runs" in line]

    one, _ = await deploy(desk(first))
    two, warned = await deploy(desk(tidied), budget={"calls": 5}, context={"customer": "acme"})
    assert two.definition == one.definition and warned == []
    three, warned = await deploy(desk(first, "Count twice."))
    assert three.definition != one.definition and warned == []
    four, [warning] = await deploy(desk(changed))
    assert "'pay' has changed in its arguments and approval and code" in warning
    assert all(run.run_id in warning for run in (one, two, three))
    _, [gone] = await deploy(squad(Approval("Pay?")))
    assert "'pay' is gone" in gone and four.run_id in gone

    async with comitia.serve(desk(changed, "Count thrice.")) as client:
        run = await client.handle(one.short_id)
        await run.approve(by="ana")
        assert (await run.result()).output == "Paid 5 EUR"
        counts = {each.definition: (each.runs, each.open, each.ok) for each in await client.definitions()}
        assert (len(counts), counts[one.definition]) == (4, (2, 1, 1))
        assert [run.run_id for run in await client.list(definition=three.definition[:6])] == [three.run_id]
        rows = (await client.store.read(cost_report, Scope(), ["definition"])).by["definition"]
    assert {row.key: row.calls for row in rows} == {
        one.definition: 2,
        three.definition: 1,
        four.definition: 1,
    }
