"""Random trees under random budgets and faults, continuing as new at random points."""

import os
import random
from collections import Counter
from contextlib import suppress
from typing import Any

import pytest
from temporalio.worker import Replayer

from comitia import Budget, RefusedError, RunFailedError, ToolContext, Usage, tool
from comitia.squad.loading.files import read_squad
from comitia.workflows.registry import WORKFLOWS
from tests.helpers import histories, workflow_of
from tests.runs.random_squads import KINDS, RandomModel, billed, random_squad

SEEDS = range(int(os.environ.get("RANDOM_TREES", 2 * len(KINDS))))


async def drive(run, rng):
    """Decide every gate at random, until the run ends."""
    async for gate in run.approvals():
        # A sibling's failure or the budget may withdraw a gate first.
        with suppress(RefusedError):
            if rng.random() < 0.2:
                await run.reject(gate.id, by="ana")
            elif gate.revisable and rng.random() < 0.3:
                await run.revise(gate.id, by="ana", comment="Again")
            else:
                await run.approve(
                    gate.id, by="ana", budget=Budget(calls=3) if gate.kind == "budget" else None
                )
    try:
        await run.result()
    except RunFailedError as error:
        assert error.kind in ("ModelRejected", "ModelUnavailable"), error
    return await run.report()


@pytest.mark.parametrize("seed", SEEDS)
async def test_the_cap_holds_the_run_ends_and_its_total_is_its_ledger(comitia, model, seed):
    rng, acts = random.Random(seed), []

    @tool
    def plain_act(subject: Any, ctx: ToolContext) -> str:
        acts.append(("plain_act", ctx.idempotency_key, subject))
        return "Acted."

    @tool(approval=True)
    def gated_act(subject: Any, ctx: ToolContext) -> str:
        acts.append(("gated_act", ctx.idempotency_key, subject))
        return "Acted."

    squad = read_squad(random_squad(rng, KINDS[seed % len(KINDS)]))
    comitia.settings.history_events = rng.choice([1, 10, 20, 35, 60])
    model.always("*", RandomModel(seed))
    reports = []
    async with comitia.serve(tools=[plain_act, gated_act]) as client:
        run = await client.start(squad, "The task")
        for _ in range(2):
            reports.append(report := await drive(run, rng))
            ledger = Usage()
            for entry in (entry for earlier in reports for entry in earlier.calls):
                ledger = ledger.plus(entry.usage)
            await run.closed()
            counted = Usage.model_validate((await (await workflow_of(client, run)).query("state"))["usage"])
            assert counted == ledger
            for usage in (ledger, billed(model.requests)):
                assert all(getattr(usage, name) <= cap for name, cap in report.run.budget.caps.items())
            assert ledger.tokens >= billed(model.requests).tokens
            assert [step.path for step in report.steps if step.ended_at is None] == []
            assert not any(step.error and step.error.kind == "InternalError" for step in report.steps)
            recorded = await histories(client, run)
            for history in rng.sample(recorded, min(len(recorded), 3)):
                await Replayer(workflows=WORKFLOWS).replay_workflow(history)
            if report.run.ok or len(reports) == 2:
                break
            doubled = {name: type(cap)(cap * 2) for name, cap in report.run.budget.caps.items()}
            run = await client.resume(run.run_id, budget=Budget(**doubled))

    replied = Counter(
        entry.call_id for report in reports for entry in report.calls if entry.state == "replied"
    )
    assert set(replied.values()) <= {1}
    assert len({key for _, key, _ in acts}) == len(acts)
    approved = [
        g.subject for r in reports for g in r.approvals if g.tool == "gated_act" and g.status == "approved"
    ]
    assert all({"subject": subject} in approved for name, _, subject in acts if name == "gated_act")
    assert [request for request in model.requests if not request.usage and request.completed] == []
