"""What the workflow that judges a run takes, and asks of its worker."""

from datetime import datetime

from pydantic import Field

from comitia.protocol.payload import Payload
from comitia.protocol.public import Failure, RunInput, StopReason, Strict
from comitia.protocol.scores import Evaluation, Score
from comitia.protocol.usage import Usage
from comitia.protocol.wire import Activity
from comitia.squad.assessment import Judging, Rubric
from comitia.squad.models import Price, Tier

EVALUATE_WORKFLOW = "Evaluate"
SAMPLE_WORKFLOW = "ComitiaSample"


class EvaluationInput(Strict):
    """Starts the judging of a run.

    Attributes:
        run_id: Or its start, or a workflow id for its latest run.
        judging: In place of the squad's own, as are `models` and `prices`.
        store: The id of the store that the caller uses, which the worker must share.
    """

    run_id: str
    judging: Judging | None = None
    models: dict[Tier, str] | None = None
    prices: dict[str, Price] | None = None
    store: str | None = None


class JudgingSetup(Payload):
    """A run made ready for its judge.

    Attributes:
        checks: Already scored.
        paths: The steps whose use of memory is measured.
        judge: The run to start. There is none if no model is needed, or after an `error`.
    """

    run_id: str
    rubric: Rubric
    checks: list[Score] = Field(default_factory=list)
    paths: list[str] = Field(default_factory=list)
    judge: RunInput | None = None
    error: str | None = None


class ChildEnding(Payload):
    """How a child run ended. `usage` and `seconds` include the runs that it resumed.

    Attributes:
        is_recorded: It got as far as opening.
        limit: The limit across runs that stopped it.
    """

    run_id: str
    is_recorded: bool = False
    ok: bool = False
    stop_reason: StopReason | None = None
    error: Failure | None = None
    usage: Usage = Usage()
    seconds: float = 0
    limit: str | None = None


class JudgeResult(Payload):
    """Asks for a judged run's scores to be worked out and stored."""

    id: str
    at: datetime
    hearing: JudgingSetup
    ending: ChildEnding | None = None


PREPARE_JUDGING = Activity("comitia.prepare_hearing", EvaluationInput, JudgingSetup)
READ_ENDING = Activity("comitia.read_ending", ChildEnding, ChildEnding)
RECORD_SCORES = Activity("comitia.record_ruling", JudgeResult, Evaluation)
