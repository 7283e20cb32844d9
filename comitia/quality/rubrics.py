"""Rubrics, and the arithmetic of scores."""

import os
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

from pydantic import ValidationError

from comitia.errors import InputError
from comitia.formats import decode_text
from comitia.protocol.scores import Score
from comitia.squad.assessment import Rubric
from comitia.squad.base import SquadError, problems_of
from comitia.squad.limits import MAX_FILE_BYTES
from comitia.squad.loading.yaml_document import parse_document

GRADES = (1, 2, 3, 4, 5)

DEFAULT_RUBRIC = Rubric(
    name="default",
    criteria={
        "relevance": "Does it do what the task asks, for the reader that it implies, without digression?",
        "completeness": "Does it cover every part of the task, with nothing left for the reader to finish?",
        "brand_voice": "Does it keep to the voice that the guidance, the task or the recalled passages ask "
        "for? If they ask for none, is its voice consistent and fit for its reader?",
        "actionability": "Could its reader use it, or act on it, as it stands?",
        "accuracy": "Is every fact and figure right, and in agreement with the material that was given?",
    },
)


def load_rubric(path: str | os.PathLike[str]) -> Rubric:
    """Read a rubric from a YAML or JSON file.

    Raises:
        InputError: The file is unreadable or has mistakes.
    """
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES // 1024} KB. Shorten the rubric.")
    if not (text := decode_text(str(path), content)).strip():
        raise InputError(f"{path} is empty. Give the rubric 'criteria' or 'checks'.")
    document = parse_document(str(path), text)
    try:
        return Rubric.model_validate(document.data)
    except ValidationError as error:
        raise SquadError([document.place(problem) for problem in problems_of(error)]) from None


def grade_as_score(grade: float) -> float:
    """Put a grade on the scale from 0 to 1."""
    return (grade - GRADES[0]) / (GRADES[-1] - GRADES[0])


def _weights(rubric: Rubric) -> dict[str, float]:
    weights = {name: each.weight for name, each in rubric.criteria.items()} | dict.fromkeys(rubric.checks, 1)
    return {name: weight / sum(weights.values()) for name, weight in weights.items()}


def overall(rubric: Rubric, scores: Sequence[Score]) -> float:
    """Return the weighted mean of the criteria and checks."""
    values = {score.name: score.value for score in scores if score.kind != "memory"}
    return round(sum(weight * values[name] for name, weight in _weights(rubric).items()), 6)


def grain(rubric: Rubric) -> float:
    """Return the most that one changed grade or check can move the overall score."""
    step = grade_as_score(GRADES[1])
    return max(weight * (step if name in rubric.criteria else 1) for name, weight in _weights(rubric).items())


def faithfulness(supported: Sequence[bool]) -> float | None:
    """Return the share of an answer's statements that its passages support (Es et al., 2023, Ragas).

    An answer that states nothing has no faithfulness.
    """
    return sum(supported) / len(supported) if supported else None


def context_precision(useful: Sequence[bool]) -> float:
    """Return the mean, over the useful passages, of the precision down to each one's rank, as Ragas does."""
    hits = accumulate(map(int, useful))
    precisions = [found / rank for rank, found in enumerate(hits, 1) if useful[rank - 1]]
    return sum(precisions) / len(precisions) if precisions else 0.0
