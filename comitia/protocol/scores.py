"""What judging says of a run."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from comitia.protocol.payload import Payload
from comitia.protocol.usage import Usage


class Score(Payload):
    """One measure of a run, from 0 to 1.

    Attributes:
        kind: A rubric's `criterion`, a Python `check`, or a measure of one step's use of `memory`.
        path: The step, for a measure of memory.
        model: The judge's. A check has none.
        verdicts: The judge's single decisions, from which a measure of memory is computed.
    """

    name: str
    kind: Literal["criterion", "check", "memory"]
    path: str | None = None
    value: float
    reason: str
    model: str | None = None
    verdicts: list[dict[str, Any]] | None = None


class Evaluation(Payload):
    """One judging of a run. If it failed, it has an `error` and no score at all.

    Attributes:
        rubric_version: A hash of the rubric's content and of the judge's instructions.
        judging_run_id: The run that holds the judge's calls and their cost.
        overall: The weighted mean of the criteria and checks.
        usage: What the judging cost.
    """

    id: str
    run_id: str
    rubric: str
    rubric_version: str
    judging_run_id: str | None = None
    overall: float | None = None
    scores: list[Score] = Field(default_factory=list)
    error: str | None = None
    usage: Usage = Usage()
    created_at: datetime
