"""A life's events, with the questions that several checks ask of them."""

import json
import re
from collections import defaultdict
from itertools import pairwise

from tests.scenarios.log import Act, Ask, Blow, Call, Decision, DryStart, End, Start
from tests.scenarios.nodes import id_in

# By kind, the slots whose node may run several times, and those whose runs may overlap or be cut short.
_REPEATED = {
    "review": None,
    "debate": ("debaters",),
    "plan": None,
    "triage": None,
    "each": None,
    "flow": ("body",),
    "chat": None,
    "orchestrator": ("workers",),
}
_OVERLAPPING = (
    "branches",
    "racers",
    "voters",
    "debaters",
    "node",
    "workers",
    "executors",
    "verifier",
    "ad_hoc",
    "pipelines",
)


class Evidence:
    def __init__(self, life, events):
        self.life = life
        events = sorted(events, key=lambda event: event.at)
        dry = {event.run for event in events if isinstance(event, DryStart)}
        # Every promise about real runs must hold as if no dry run had been made.
        self.events = [event for event in events if event.run not in dry]
        self.dry_events = [event for event in events if event.run in dry]
        self.starts = {start.run: start for start in self.all(Start)}
        self._trees = [life.tree_in(number) for number in range(len(life.chapters))]

    def all(self, kind, run=None):
        return [event for event in self.events if isinstance(event, kind) and run in (None, event.run)]

    def chapter_of(self, event):
        return self.starts[event.run].chapter

    def tree_of(self, event):
        return self._trees[self.chapter_of(event)]

    def line_of(self, event):
        """Return the nodes from the root down to the one where a call, an act or a request took place."""
        tree = self.tree_of(event)
        return (
            tree.line_to(event.arguments["place"]) if isinstance(event, Act) else tree.line_along(event.path)
        )

    def work(self, run=None):
        return self.all(Call | Act | Ask, run)

    def blows(self, run, *kinds):
        return [blow for blow in self.all(Blow, run) if not kinds or blow.kind in kinds]

    def is_reset_between(self, earlier, later):
        return any(earlier.at <= blow.at <= later.at for blow in self.blows(earlier.run, "reset"))

    def last_end(self, run):
        return next(reversed(self.all(End, run)), None)

    def redos_between(self, earlier, later):
        """Return the paths that `--from` named, in the runs after one event's and up to another's."""
        first, last = self.chapter_of(earlier), self.chapter_of(later)
        # A rival that opens once the other has ended is a resume of its own.
        return [
            start.redo
            for start in self.starts.values()
            if start.redo and first <= start.chapter <= last and start.run != earlier.run
            if start.chapter > first or start.run == later.run
        ]

    def is_redone(self, path, earlier, later):
        return any(is_under(path, redo) for redo in self.redos_between(earlier, later))

    def approvals(self, rule_for):
        """Yield each decision that completes the rule which `rule_for` gives for its gate."""
        people, closed = defaultdict(set), set()
        for decision in self.all(Decision):
            ask, rule = decision.ask, rule_for(decision.ask)
            if rule is None or decision.reply == "refused" or ask in closed:
                continue
            if decision.action == "approve" and rule.allows(decision.by):
                agreed = people[ask.run, ask.gate]
                agreed.add(decision.by)
                if len(agreed) >= rule.required:
                    closed.add(ask)
                    yield decision
            elif decision.action != "approve" and decision.reply == "accepted":
                closed.add(ask)


def is_under(path, top):
    return f"{path}/".startswith(f"{top}/")


def path_to(node, path):
    """Return the start of a path, up to the step of a node that it passes through."""
    parts = path.split("/")
    depth = max((index for index, part in enumerate(parts, 1) if id_in(part) == node.id), default=0)
    return "/".join(parts[:depth])


def by_item(path, tree):
    """Name each item in a path by its value, because an edited list puts other items at the same places."""
    lists = {node.id: node.traits["items"] for node in tree.walk() if "items" in node.traits}
    parts = path.split("/")
    for index, (parent, place) in enumerate(pairwise(path.split("/")), 1):
        if place.isdigit() and (so_far := lists.get(id_in(parent), ())[: int(place)]):
            parts[index] = f"{so_far[-1]}:{so_far.count(so_far[-1])}"
    return "/".join(parts)


def repeaters(line):
    """Return the nodes of a line that may run the rest of it more than once."""
    return [
        parent
        for parent, child in pairwise(line)
        if parent.kind in _REPEATED and child.slot in (_REPEATED[parent.kind] or [child.slot])
    ]


def has_company(line):
    """Tell whether other work may be under way beside the last node of a line."""
    return any(node.slot in _OVERLAPPING for node in line)


def words_in(event):
    """Return the double's words that a call, an act or a request was given."""
    if isinstance(event, Call):
        return event.heard
    return frozenset(
        re.findall(r"word-\w{10}", json.dumps(event.arguments if isinstance(event, Act) else event.subject))
    )


def told(event):
    """Name a call, an act or a request in a sentence."""
    if isinstance(event, Act):
        return f"{event.tool} at {event.arguments['place']}, on {json.dumps(event.arguments['what']):.60},"
    return f"{'the call' if isinstance(event, Call) else 'the gate'} at {event.path}"
