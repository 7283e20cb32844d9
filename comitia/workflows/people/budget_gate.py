"""The gate at which a run that has met its budget asks for more."""

from temporalio import workflow

from comitia.protocol.calls import ModelCall
from comitia.protocol.records import StatusRecord
from comitia.protocol.values import Value
from comitia.squad.budget import Budget
from comitia.workflows.engine.budget import exceeded_caps
from comitia.workflows.engine.run import Run
from comitia.workflows.engine.stops import OverBudgetError
from comitia.workflows.people.gates import GateRequest, ask


async def ask_for_more(run: Run, call: ModelCall) -> None:
    """Return once a person has added to the budget; otherwise stop the run."""
    spending = run.spending
    if spending.budget.on_exceeded == "ask" and run.manifest.mode.has_people:
        number = spending.raises + 1
        worst = call.worst_case()
        caps = " and ".join(exceeded_caps(spending.budget, spending.usage.plus(worst)))
        subject = {
            "budget": spending.budget.caps,
            "spent": {
                "usd": spending.usage.usd,
                "tokens": spending.usage.tokens,
                "calls": spending.usage.calls,
            },
            "next_call": {"agent": call.agent, "usd": worst.usd, "tokens": worst.tokens, "calls": 1},
        }
        request = GateRequest(
            path=f"budget/{number}",
            kind="budget",
            prompt=f"The next call could pass the budget's {caps}. Add more?",
            subject=Value(data=subject),
            is_reusable=False,
        )
        gate = (await ask(run, request)).gate
        if gate.status == "approved":
            # Every starved step waits at this one gate; the first to wake applies it.
            if spending.raises < number:
                spending.budget = spending.budget.raised_by(gate.decisions[-1].budget or Budget())
                spending.raises, spending.version = number, spending.version + 1
                change = StatusRecord(seq=0, status=run.status, at=workflow.now(), budget=spending.budget)
                run.outbox.others.statuses.append(change)
            return
    run.stop_over_budget()
    raise OverBudgetError
