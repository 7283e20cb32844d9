"""Read the turns of a conversation in their context, where each turn is a document of its own.

A reply such as "Coconut ice cream, always" shares no word with a query that the turn before it matches.
"""

import re
import string
from collections import defaultdict
from typing import NamedTuple

from comitia.memory.search.legs import Legs
from comitia.memory.text.analysis import analyser
from comitia.memory.text.sentences import sentences
from comitia.memory.types import Hit

_SPEAKER = re.compile(r"(\w[\w .'-]{0,39}): ")
_LONGEST_NUMBER = 18
_QUESTION_CHARACTERS = 300
_NEARBY = (-2, -1, 1, 2)
# A turn gains these shares of the support for the best turn nearby, and for a question just before it.
_NEARBY_SHARE = 0.6
_REPLY_SHARE = 0.4
# It gains this much if the query names its speaker, whose own words are the best witness.
_SPEAKER_WEIGHT = 0.6


class _Turn(NamedTuple):
    """A hit that begins with a speaker's name, and whose id is that of its conversation and a number."""

    hit: Hit
    conversation: str
    number: int
    speaker: str

    @property
    def question(self) -> str:
        said = sentences(self.hit.text.removeprefix(f"{self.speaker}: "))
        asked = " ".join(line for line in said if line.endswith(("?", "？")))
        return " ".join(asked.split())[-_QUESTION_CHARACTERS:]

    def ids_at(self, step: int) -> set[str]:
        """Spell the id of another turn, with and without leading zeros."""
        width = len(self.hit.document) - len(self.conversation)
        return {f"{self.conversation}{self.number + step:0{digits}}" for digits in (1, width)}


def in_context(query: str, hits: list[Hit], legs: Legs) -> list[Hit]:
    """Reorder the turns among one namespace's hits by their context, and add the replies to their questions.

    A hit's score is its support. Hits that are not turns stay as they are.
    """
    found = _turns(hits)
    speakers = defaultdict(set)
    for turn in found.values():
        speakers[turn.conversation].add(turn.speaker)
    # Numbered entries that all begin with "Q: " or "Note: " have nothing to do with each other.
    found = {place: turn for place, turn in found.items() if len(speakers[turn.conversation]) > 1}
    if not found:
        return hits
    before = {id for turn in found.values() for id in turn.ids_at(-1)}
    replies = {id for turn in found.values() if turn.question for id in turn.ids_at(1)}
    known = _turns(legs.openings((before | replies) - {hit.document for hit in hits})) | found
    turns = [turn for place, turn in known.items() if place in found or turn.hit.document in replies]
    terms = analyser(legs.language).terms
    asked = set(terms(query))
    weighed = [_weighed(turn, known, is_named=not asked.isdisjoint(terms(turn.speaker))) for turn in turns]
    # The best turn keeps the support that the best had, so that turns crowd out no other kind of passage.
    scale = max(turn.hit.score for turn in turns) / (max(hit.score for hit in weighed) or 1)
    changed = {(hit.document, 0): hit.model_copy(update={"score": hit.score * scale}) for hit in weighed}
    return list(({(hit.document, hit.chunk): hit for hit in hits} | changed).values())


def _turns(hits: list[Hit]) -> dict[tuple[str, int], _Turn]:
    turns = {}
    for hit in hits:
        stem = hit.document.rstrip(string.digits)
        digits = hit.document[len(stem) :]
        if 0 < len(digits) <= _LONGEST_NUMBER and not hit.chunk and (speaker := _SPEAKER.match(hit.text)):
            turns[stem, int(digits)] = _Turn(hit, stem, int(digits), speaker[1])
    return turns


def _weighed(turn: _Turn, known: dict[tuple[str, int], _Turn], *, is_named: bool) -> Hit:
    nearby = {step: near for step in _NEARBY if (near := known.get((turn.conversation, turn.number + step)))}
    question = nearby[-1].question if -1 in nearby else ""
    gain = _NEARBY_SHARE * max((near.hit.score for near in nearby.values()), default=0.0)
    gain += _REPLY_SHARE * nearby[-1].hit.score if question else 0.0
    gain += _SPEAKER_WEIGHT * is_named
    return turn.hit.model_copy(update={"score": turn.hit.score + gain, "reply_to": question})
