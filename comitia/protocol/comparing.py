"""What the workflow that compares two squads takes, and asks of its worker."""

from typing import Any, Literal

from pydantic import Field

from comitia.protocol.judging import ChildEnding, EvaluationInput
from comitia.protocol.payload import Payload
from comitia.protocol.public import RunInput, StoredFile, Strict
from comitia.protocol.records import Nothing
from comitia.protocol.usage import Usage
from comitia.protocol.wire import Activity
from comitia.squad.assessment import Judging
from comitia.squad.budget import DEFAULT_CAPS, Budget

COMPARE_WORKFLOW = "Compare"
MAX_TASKS = 5000
MAX_TASK_BYTES = 50_000
MAX_CONCURRENCY = 16
# For a comparison that is given no cap at all.
COMPARISON_CAPS = {name: 10 * cap for name, cap in DEFAULT_CAPS.items()}

Variant = Literal["A", "B"]
VARIANTS: tuple[Variant, Variant] = ("A", "B")


class Case(Strict):
    """One task that both variants are given."""

    task: str
    input: Any = None
    context: dict[str, Any] = Field(default_factory=dict)


class Experiment(Strict):
    """All that a comparison is to do. It is uploaded as a JSON file.

    Attributes:
        squads: Each variant's definition.
        judging: One rubric and one judge for both.
        concurrency: How many tasks run at once.
    """

    squads: dict[Variant, dict[str, Any]] = Field(min_length=2)
    cases: list[Case] = Field(min_length=1, max_length=MAX_TASKS)
    judging: Judging = Judging()
    budget: Budget = Budget()
    concurrency: int = Field(4, ge=1, le=MAX_CONCURRENCY)

    @property
    def caps(self) -> dict[str, float]:
        """What both variants and the judge may spend together."""
        return self.budget.caps or dict(COMPARISON_CAPS)


class ComparisonProgress(Payload):
    """How far a comparison has come: the answer to its `progress` query, and its result.

    Attributes:
        done: Tasks dealt with, out of `total`.
        usage: Of every run that has ended, the judge's included.
        limit: The limit across runs that ended it early, if its own budget did not.
    """

    done: int = Field(0, ge=0)
    total: int | None = None
    usage: Usage = Usage()
    is_out_of_budget: bool = False
    limit: str | None = None


class ComparisonInput(Strict):
    """Starts a comparison. `progress` is where to go on from, after a continue-as-new."""

    experiment: StoredFile
    store: str | None = None
    progress: ComparisonProgress = ComparisonProgress()


class TaskPage(Payload):
    """The next tasks to run together. Each of `runs` still lacks its squad, and `judge` its run."""

    total: int
    caps: dict[str, float]
    squads: dict[Variant, dict[str, Any]]
    runs: list[RunInput]
    judge: EvaluationInput
    history_events: int


class Trial(Payload):
    """One variant's run of one task, numbered from 0.

    Attributes:
        is_cut: The comparison's budget stopped it or its judge, so it says nothing of the variant.
        quality: None if it had no output, or its judge failed.
    """

    task: int
    variant: Variant
    ending: ChildEnding
    is_cut: bool = False
    quality: float | None = None
    judge_error: str | None = None


class Trials(Payload):
    """Trials to store."""

    comparison_id: str
    trials: list[Trial]


READ_TASK_PAGE = Activity("comitia.read_wave", ComparisonInput, TaskPage)
RECORD_TRIALS = Activity("comitia.record_trials", Trials, Nothing)
