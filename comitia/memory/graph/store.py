"""What memory needs from a graph store.

Every fact is stored once for each place that states it, so forgetting a document is deleting its rows,
and what another document also states remains.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from comitia.memory.text.analysis import Analyser
from comitia.memory.types import Facts

# The `start` of facts that came with a document, and not from one of its chunks.
WHOLE_DOCUMENT = -1


class Mention(NamedTuple):
    """One name of an entity, as one place gives it. `phrase` is the name's stems."""

    key: str
    name: str
    type: str
    alias: str
    phrase: str
    document: str
    start: int


class StatedRelation(NamedTuple):
    """A relation between two entities' keys, as one place states it."""

    source: str
    type: str
    target: str
    document: str
    start: int

    def in_words(self, names: Mapping[str, str]) -> str:
        source, target = (names.get(key, key) for key in (self.source, self.target))
        return f"{source} {self.type.replace('_', ' ')} {target}"


class GraphStore(Protocol):
    def put(
        self,
        namespace: str,
        document: str,
        start: int,
        mentions: Sequence[Mention],
        links: Sequence[StatedRelation],
    ) -> None:
        """Replace what one place states, all at once."""

    def remove(self, namespace: str, documents: Sequence[str] | None) -> None:
        """Delete what these documents state, or the whole namespace."""

    def named(self, namespace: str, phrases: Sequence[str]) -> list[tuple[str, str]]:
        """Return each of these phrases that names an entity, with the entity's key, sorted."""

    def mentions(self, namespace: str, keys: Sequence[str] | None, limit: int) -> list[Mention]:
        """Return the mentions of these entities, or of all: the user's own first, then sorted."""

    def links(self, namespace: str, keys: Sequence[str] | None, limit: int) -> list[StatedRelation]:
        """Return the links that touch these entities, or all: the user's own first, then sorted."""

    def scrub(self) -> None:
        """Remove the bytes of deleted rows, as far as they are this process's to remove."""

    def close(self) -> None: ...


def entity_key(name: str) -> str:
    return " ".join(name.casefold().split())


def rows(
    facts: Facts, document: str, start: int, analyser: Analyser
) -> tuple[list[Mention], list[StatedRelation]]:
    """Return the rows for what one place states."""
    keys = {entity_key(alias): entity_key(e.name) for e in facts.entities for alias in e.aliases}
    keys |= {entity_key(entity.name): entity_key(entity.name) for entity in facts.entities}
    names = [(e.name, e.type or "", alias) for e in facts.entities for alias in (e.name, *e.aliases)]
    for relation in facts.relations:
        for end in (relation.source, relation.target):
            if entity_key(end) not in keys:
                keys[entity_key(end)] = entity_key(end)
                names.append((end, "", end))
    mentions = {
        Mention(entity_key(name), name, type, alias, " ".join(analyser.words(alias)), document, start)
        for name, type, alias in names
    }
    links = {
        StatedRelation(keys[entity_key(r.source)], r.type, keys[entity_key(r.target)], document, start)
        for r in facts.relations
    }
    return sorted(mentions), sorted(links)
