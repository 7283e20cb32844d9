"""Judges a finished run. The judge is a run of its own, and so has its own budget and ledger rows."""

from temporalio import workflow
from temporalio.common import RawValue

from comitia.protocol.judging import (
    EVALUATE_WORKFLOW,
    PREPARE_JUDGING,
    RECORD_SCORES,
    SAMPLE_WORKFLOW,
    EvaluationInput,
    JudgeResult,
    JudgingSetup,
)
from comitia.protocol.manifest import RunEvent
from comitia.protocol.scores import Evaluation
from comitia.protocol.wire import encode
from comitia.workflows.jobs.common import UNDECODABLE, call, judging_setup_if_any, read_request, run_child


async def _judge(setup: JudgingSetup) -> Evaluation:
    own_id = workflow.info().first_execution_run_id
    ending = await run_child(setup.judge, f"judging-{own_id}") if setup.judge else None
    return await call(RECORD_SCORES, JudgeResult(id=own_id, at=workflow.now(), hearing=setup, ending=ending))


@workflow.defn(name=EVALUATE_WORKFLOW, sandboxed=False, failure_exception_types=UNDECODABLE)
class Evaluate:
    """Judges the run that it is asked to."""

    @workflow.run
    async def run(self, raw: RawValue) -> RawValue:
        """Take an `EvaluationInput`, and give the `Evaluation`."""
        setup = await call(PREPARE_JUDGING, read_request(EvaluationInput, raw))
        return encode(await _judge(setup), whole=True)


@workflow.defn(name=SAMPLE_WORKFLOW, sandboxed=False, failure_exception_types=UNDECODABLE)
class Sample:
    """Follows the end of a run that fell in its squad's sample."""

    @workflow.run
    async def run(self, raw: RawValue) -> None:
        """Take a `RunEvent`."""
        run = read_request(RunEvent, raw).run
        if setup := await judging_setup_if_any(EvaluationInput(run_id=run.run_id, store=run.store)):
            await _judge(setup)
