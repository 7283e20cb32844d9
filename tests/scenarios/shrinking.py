"""Makes a failing life smaller, for as long as it still breaks the same check."""

from dataclasses import replace

from tests.scenarios.lives import Temper
from tests.scenarios.nodes import LISTED_SLOTS

_OPTIONAL_SLOTS = ("skeptic", "verifier", "merge")


async def shrink(story, play, tries=60):
    """Return the smallest story found in so many plays. `play` takes a life and gives its story."""
    check, tried = story.breaches[0].check, []
    while len(tried) < tries:
        life = next((life for life in simpler_than(story.life) if life not in tried), None)
        if life is None:
            break
        tried.append(life)
        smaller = await play(life)
        if any(breach.check == check for breach in smaller.breaches):
            story = smaller
    return story


def simpler_than(life):
    """Yield lives that lack one thing, the biggest things first."""
    return (simpler for simpler in _cuts(life) if simpler != life)


def _cuts(life):
    chapters, tree = life.chapters, life.tree
    for number in reversed(range(1, len(chapters))):
        yield replace(life, chapters=chapters[:number] + chapters[number + 1 :])
    yield replace(life, settings={})
    yield replace(life, limit={})
    yield replace(life, has_notices=False)
    yield replace(life, temper=replace(life.temper, faults=0))
    for node in tree.walk():
        for child in node.children:
            yield replace(life, tree=tree.with_node(node.id, child))
            if child.slot in _OPTIONAL_SLOTS or (
                child.slot in LISTED_SLOTS and len(node.in_slot(child.slot)) > 1
            ):
                yield replace(life, tree=tree.with_node(child.id, None))
    for number, chapter in enumerate(chapters):
        for cut in ({"mishaps": ()}, {"edits": ()}, {"redo": None}, {"has_rival": False}, {"what_if": None}):
            yield replace(
                life, chapters=(*chapters[:number], replace(chapter, **cut), *chapters[number + 1 :])
            )
    yield replace(life, budget={"calls": 30})
    yield replace(life, temper=Temper())
