"""The errors that Comitia raises. Each message names the cause and the remedy."""

import difflib
import heapq
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

# Comparing two words takes up to cubic time, and a model may have written both, and thousands of them.
_LONGEST_WORD = 200
_MOST_KNOWN = 2_000
_MOST_COMPARED = 30


class ComitiaError(Exception):
    """Base class of every error that Comitia raises on purpose."""


class InputError(ComitiaError):
    """A file, argument or value cannot be used as given."""


class NotFoundError(InputError):
    """A run, approval or other named thing does not exist."""


class UnavailableError(ComitiaError):
    """A server or worker that the request needs cannot be reached."""


class MissingExtraError(InputError):
    """An optional part of Comitia is needed and is not installed."""


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import in the block into an error that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{purpose} needs Comitia's '{extra}' extra ({error.name} is not installed). "
            f'In your clone of Comitia, run: pip install ".[{extra}]"'
        ) from error


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the closest known word, or lists them when none is close."""
    choices = sorted(known)
    if close := difflib.get_close_matches(word, _candidates(word, choices), n=1):
        return f"Did you mean '{close[0]}'?"
    if not choices:
        return "There are none."
    listed = ", ".join(choice[:_LONGEST_WORD] for choice in choices[:20])
    return f"Choose from: {listed}{', …' if len(choices) > 20 else ''}."


def _candidates(word: str, choices: list[str]) -> list[str]:
    """Return the few choices that share the most letters with a word."""
    if len(word) > _LONGEST_WORD:
        return []
    matcher = difflib.SequenceMatcher(b=word)

    def shared_letters(choice: str) -> float:
        matcher.set_seq1(choice)
        return matcher.quick_ratio()

    short = (choice for choice in islice(choices, _MOST_KNOWN) if len(choice) <= _LONGEST_WORD)
    return heapq.nlargest(_MOST_COMPARED, short, key=shared_letters)
