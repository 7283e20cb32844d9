"""The words by which a run is found."""

import json
import re
from collections.abc import Iterator
from typing import Any

from sqlalchemy import ColumnElement, or_

from comitia.errors import InputError
from comitia.formats.text import folded
from comitia.store.tables import runs

# A search reads these words for every run, so each part is kept short.
_TASK_CHARACTERS = 500
_PART_CHARACTERS = 250
_MOST_WORDS = 20
# The random part of an id, in which any short number would be found by chance.
_RANDOM = re.compile("[0-9a-f]{8,}")


def words_of(task: str, squad: str, workflow_id: str, *parts: Any) -> str:
    """Return the distinct words in a run's names, and at the start of its task and of each part of JSON."""
    parts = ([squad, _RANDOM.sub(" ", workflow_id)], *parts)
    starts = [" ".join(_texts_in(part))[:_PART_CHARACTERS] for part in parts]
    return " ".join(dict.fromkeys(folded(" ".join([task[:_TASK_CHARACTERS], *starts])).split()))


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)
    elif value is not None:
        yield (value if isinstance(value, str) else json.dumps(value))[:_PART_CHARACTERS]


def with_words(search: str | None) -> list[ColumnElement[bool]]:
    """Make the conditions that keep runs which have every word of a search, even inside a longer word."""
    wanted = dict.fromkeys(folded(search or "").split())
    if len(wanted) > _MOST_WORDS or any(len(word) > _TASK_CHARACTERS for word in wanted):
        raise InputError(f"A search takes up to {_MOST_WORDS} words. Keep the rarest ones.")
    return [or_(*(column.contains(word, autoescape=True) for column in _places(word))) for word in wanted]


def _places(word: str) -> list[ColumnElement[str]]:
    return [runs.c.words, *([runs.c.run_id, runs.c.workflow_id] if _RANDOM.search(word) else [])]
