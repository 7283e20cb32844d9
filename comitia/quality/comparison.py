"""What a comparison found."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field
from sqlalchemy import Connection

from comitia.protocol.comparing import VARIANTS, ComparisonProgress, Experiment, Trial, Variant
from comitia.protocol.payload import Payload
from comitia.protocol.scores import Score
from comitia.protocol.usage import Usage
from comitia.quality.evidence import work_of
from comitia.quality.intervals import Difference, mean_difference, rate_difference, ratio_difference
from comitia.quality.judges import version_of
from comitia.quality.rubrics import DEFAULT_RUBRIC, grain
from comitia.store.quality import scores, trials
from comitia.store.records import reading, runs

MeasureName = Literal["quality", "success_rate", "usd_per_completed_task", "seconds"]
Verdict = Literal["B is better", "A is better", "no clear difference", "not measured"]

SAFETY_NOTE = "Approvals were skipped. Gated tools did not act, nor did any tool after a skipped approval."
TITLES: dict[MeasureName, str] = {
    "quality": "Quality",
    "success_rate": "Success rate",
    "usd_per_completed_task": "Cost per completed task",
    "seconds": "Time per task",
}
# A smaller difference in time is noise from scheduling.
_SECONDS_GRAIN = 0.5


class Measure(Difference):
    """The difference between the variants on one measure, with its verdict."""

    verdict: Verdict


class Attempt(Payload):
    """What one variant made of one task."""

    run_id: str
    ok: bool
    ending: str
    usd: float | None
    seconds: float
    quality: float | None
    judge_error: str | None
    output: Any = None
    scores: list[Score] = Field(default_factory=list)
    skipped_approvals: int = 0


class Pair(Payload):
    """One task, numbered from 1, with both attempts."""

    number: int
    task: str
    input: Any = None
    a: Attempt
    b: Attempt


class Comparison(Payload):
    """Two variants over the same tasks.

    Attributes:
        measures: Quality is over the tasks on which both were scored, and the rest over all of `pairs`.
        pairs: The tasks that both variants were allowed to finish, out of `tasks`.
        usage: Of both variants and the judge.
        passed: Whether B cleared the `threshold`, if there was one.
    """

    id: str
    names: dict[Variant, str]
    rubric: str
    rubric_version: str
    judges: list[str]
    tasks: int
    is_out_of_budget: bool
    judge_failures: int
    usage: Usage
    measures: dict[MeasureName, Measure]
    threshold: float | None = None
    passed: bool | None = None
    notes: list[str]
    pairs: list[Pair]

    def gated(self, threshold: float) -> "Comparison":
        """Return the comparison with a ruling on whether B is no more than `threshold` worse than A."""
        quality, success = self.measures["quality"], self.measures["success_rate"]
        if self.is_out_of_budget or self.judge_failures:
            reason = "Not every task was run and judged."
        elif quality.low is None:
            reason = "Too few tasks were scored for both variants."
        elif quality.low < -threshold:
            reason = f"B's quality may be as much as {-quality.low:.2f} below A's."
        elif round((success.a or 0) - (success.b or 0), 9) > threshold:
            reason = f"B succeeded in {success.b:.0%} of tasks, and A in {success.a:.0%}."
        else:
            reason = None
        note = f"B {'fails' if reason else 'passes'} the threshold of {threshold:g}. {reason or ''}".strip()
        ruling = {"threshold": threshold, "passed": reason is None, "notes": [*self.notes, note]}
        return self.model_copy(update=ruling)


def read_comparison(
    db: Connection, comparison_id: str, experiment: Experiment, progress: ComparisonProgress
) -> Comparison:
    """Put a finished comparison together from its trials."""
    kept = {(t.task, t.variant): t for t in trials.of_comparison(db, comparison_id) if not t.is_cut}
    pairs = [
        Pair(
            number=task + 1,
            task=case.task,
            input=case.input,
            a=_attempt(db, comparison_id, kept[task, "A"]),
            b=_attempt(db, comparison_id, kept[task, "B"]),
        )
        for task, case in enumerate(experiment.cases)
        if all((task, variant) in kept for variant in VARIANTS)
    ]
    attempts = [attempt for pair in pairs for attempt in (pair.a, pair.b)]
    errors = [attempt.judge_error for attempt in attempts if attempt.judge_error]
    rubric, notes = experiment.judging.rubric or DEFAULT_RUBRIC, [SAFETY_NOTE]
    if progress.is_out_of_budget:
        spent = f"The limit '{progress.limit}'" if progress.limit else "The budget"
        notes.append(f"{spent} ran out, so only {len(pairs):,} of {len(experiment.cases):,} tasks count.")
    if errors:
        notes.append(f"{len(errors):,} of {len(attempts):,} runs have no score. {errors[0]}")
    if attempts and not any(attempt.ok for attempt in attempts):
        notes.append(f"No run succeeded. The first ended with: {attempts[0].ending}")
    return Comparison(
        id=comparison_id,
        names={variant: squad["name"] for variant, squad in experiment.squads.items()},
        rubric=rubric.name,
        rubric_version=version_of(rubric),
        judges=sorted({score.model for attempt in attempts for score in attempt.scores if score.model}),
        tasks=len(experiment.cases),
        is_out_of_budget=progress.is_out_of_budget,
        judge_failures=len(errors),
        usage=progress.usage,
        measures=measures_of(pairs, grain(rubric)),
        notes=notes,
        pairs=pairs,
    )


def _attempt(db: Connection, comparison_id: str, trial: Trial) -> Attempt:
    ending = trial.ending
    run = runs.get(db, ending.run_id)
    evaluations = [each for each in scores.evaluations_of(db, ending.run_id) if each.id == comparison_id]
    return Attempt(
        run_id=ending.run_id,
        ok=ending.ok,
        ending=f"{ending.error.kind}: {ending.error.message}" if ending.error else str(ending.stop_reason),
        usd=ending.usage.usd,
        seconds=ending.seconds,
        quality=trial.quality,
        judge_error=trial.judge_error,
        output=work_of(db, run) if run else None,
        scores=evaluations[0].scores if evaluations else [],
        skipped_approvals=sum(gate.status == "skipped" for gate in reading.gates(db, run_id=ending.run_id)),
    )


def measures_of(pairs: Sequence[Pair], score_grain: float) -> dict[MeasureName, Measure]:
    """Compare the variants on each measure."""
    a, b = [pair.a for pair in pairs], [pair.b for pair in pairs]
    scored = [
        (p.a.quality, p.b.quality) for p in pairs if p.a.quality is not None and p.b.quality is not None
    ]
    quality = mean_difference([first for first, _ in scored], [second for _, second in scored], score_grain)
    cost = Difference()
    if all(attempt.usd is not None for attempt in (*a, *b)):
        cost = ratio_difference([(x.usd or 0, x.ok) for x in a], [(x.usd or 0, x.ok) for x in b])
    seconds = mean_difference([x.seconds for x in a], [x.seconds for x in b], _SECONDS_GRAIN)
    return {
        "quality": _measure(quality, 1),
        "success_rate": _measure(rate_difference([x.ok for x in a], [x.ok for x in b]), 1),
        "usd_per_completed_task": _measure(cost, -1),
        "seconds": _measure(seconds, -1),
    }


def _measure(difference: Difference, better: int) -> Measure:
    verdicts: dict[int, Verdict] = {1: "B is better", -1: "A is better", 0: "no clear difference"}
    is_measured = difference.a is not None and difference.b is not None
    verdict: Verdict = verdicts[difference.direction * better] if is_measured else "not measured"
    return Measure(**difference.model_dump(), verdict=verdict)


def figure(name: MeasureName, value: float | None, *, signed: bool = False) -> str:
    """Write one of a measure's numbers in its unit."""
    if value is None:
        return "-"
    size = abs(value)
    written = {
        "quality": f"{size:.2f}",
        "success_rate": f"{size:.0%}",
        "usd_per_completed_task": f"${size:,.{2 if size >= 0.1 or not size else 4 if size >= 0.001 else 6}f}",
        "seconds": f"{size:,.1f}s",
    }[name]
    return ("-" if value < 0 else "+" * signed) + written


def summary_rows(comparison: Comparison) -> list[list[str]]:
    """Return, for each measure: its title, A, B, the interval of B minus A, and the verdict."""
    return [
        [
            TITLES[name],
            figure(name, measure.a),
            figure(name, measure.b),
            "too few tasks"
            if measure.low is None and measure.verdict != "not measured"
            else " to ".join(
                figure(name, end, signed=True) for end in (measure.low, measure.high) if end is not None
            ),
            measure.verdict,
        ]
        for name, measure in comparison.measures.items()
    ]
