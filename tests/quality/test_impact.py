import asyncio

from pytest import approx

from comitia import Agent, Approval, Pipeline, Squad
from comitia.quality.impact import impact_report
from comitia.squad.assessment import ManualWork
from tests.quality.ledgers import add_call, add_run

SQUAD = Squad(
    name="post",
    replaces=ManualWork(hours=1.5, usd_per_hour=80),
    flow=Pipeline(Agent("writer", "Write."), Approval("Publish?")),
)


async def test_cost_success_and_peoples_part_are_measured_and_hours_declared(live, cli, comitia, model):
    model.always("writer", "Draft")
    spent = waited = 0
    async with comitia.serve(SQUAD) as client:
        for action, edit in (("approve", None), ("approve", None), ("approve", "Mine"), ("reject", None)):
            run = await client.start(SQUAD, "Announce")
            await run.wait()
            await (run.approve(by="ana", edit=edit) if action == "approve" else run.reject(by="ana"))
            spent += (await run.result()).usage.usd
            [gate] = (await run.report()).approvals
            waited += (gate.closed_at - gate.requested_at).total_seconds()
        await client.run(SQUAD, "Compare", purpose="comparison")
        [row] = (await client.store.read(impact_report)).squads
    seen = row.measured
    assert (seen.tasks, seen.success_rate, seen.decision_rate, seen.intervention_rate) == (4, 0.75, 1, 0.5)
    assert (seen.usd, seen.usd_per_completed_task) == approx((spent, spent / 3))
    assert waited > 0 and seen.waiting_seconds == approx(waited, abs=0.01)
    assert (row.declared.hours, row.declared.net_usd) == (4.5, approx(360 - spent, abs=1e-4))
    lines = (await asyncio.to_thread(cli, "impact")).splitlines()
    assert any("$360.00" in line and "declared" in line for line in lines)
    assert any("3 of 4" in line and "measured" in line for line in lines)


def test_nothing_is_made_up_for_a_squad_that_declares_nothing_or_has_no_price(store, cli):
    with store.writing() as db:
        add_call(db, add_run(db, "=cmd"), model="llama", input=100)
    [row] = cli("impact", "--json")["squads"]
    assert (row["declared"], row["measured"]["usd"], row["measured"]["median_wait_seconds"]) == (None,) * 3
    assert "unknown" in cli("impact") and "\n'=cmd," in cli("impact", "--csv")
