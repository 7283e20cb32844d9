"""An application's own workflow, which Temporal's sandbox imports afresh for each run."""

from pydantic import BaseModel
from temporalio import workflow
from temporalio.exceptions import ChildWorkflowError

from comitia import Budget, ChildRunError, run_squad, start_squad


class Order(BaseModel):
    squad: str
    customer: int = 7


class Report(BaseModel):
    title: str
    body: str


@workflow.defn
class Fulfil:
    @workflow.run
    async def run(self, order: Order) -> str:
        try:
            result = await run_squad(
                order.squad, "Report", input=order, budget=Budget(calls=5), output=Report
            )
        except ChildWorkflowError as error:
            return f"{error.cause.type}: {error.cause.message}"
        return f"{result.output.title} {len(result.output.body)} {result.usage.calls} {result.run_id}"


@workflow.defn
class Impatient:
    def __init__(self):
        self.is_done = False

    @workflow.run
    async def run(self) -> str:
        child = await start_squad("gated", "Draft", id=f"{workflow.info().workflow_id}-child")
        await workflow.wait_condition(lambda: self.is_done)
        return child.run_id

    @workflow.signal
    def leave(self):
        self.is_done = True


@workflow.defn
class Accountant:
    @workflow.run
    async def run(self, squad: str) -> list:
        child = await start_squad(squad, "Draft", id=f"{workflow.info().workflow_id}-child")
        try:
            await child.result()
        except ChildRunError as error:
            return [type(error.cause).__name__, error.usage.calls, error.usage.usd]
