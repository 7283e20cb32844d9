"""A drawn tree, and how it is written as a squad. Every node has an id, so a step's path names its node."""

import hashlib
import re
from dataclasses import dataclass, field, replace

from tests.scenarios.toolbox import LISTER, MODELS, PRICES, TOOLS

LISTED_SLOTS = ("stages", "branches", "voters", "debaters", "workers", "executors", "pipelines")
CASES = ("left", "right")
_BULK = "Weigh every word of the brief before you answer. " * 600
_HASHES = [hashlib.sha256(bytes([number])).hexdigest() for number in range(160)]
_DENSE_OUTPUT = {
    "type": "object",
    "properties": {"code": {"type": "string", "enum": _HASHES}, "reason": {"type": "string"}},
    "required": ["code", "reason"],
}


@dataclass(frozen=True)
class Node:
    """One place in a tree.

    Attributes:
        options: The node's own fields, as a squad file gives them.
        traits: What the world and the oracle know of it and no squad says, such as a tool's misconduct.
        slot: The parent's field that holds it.
    """

    id: str
    kind: str
    options: dict = field(default_factory=dict)
    traits: dict = field(default_factory=dict)
    children: tuple["Node", ...] = ()
    slot: str = "flow"

    def walk(self):
        yield self
        for child in self.children:
            yield from child.walk()

    def in_slot(self, *slots):
        return [child for child in self.children if child.slot in slots]

    def line_to(self, id):
        """Return the nodes from this one down to the one with that id, or none if it is not here."""
        if self.id == id:
            return [self]
        return next(([self, *line] for child in self.children if (line := child.line_to(id))), [])

    def line_along(self, path):
        """Return the nodes from this one down to the last that a step's path names."""
        return next((line for part in reversed(path.split("/")) if (line := self.line_to(id_in(part)))), [])

    def with_node(self, id, new):
        """Return the tree with one node replaced, or removed if `new` is None."""
        if self.id == id:
            return new and replace(new, slot=self.slot)
        children = (child.with_node(id, new) for child in self.children)
        return replace(self, children=tuple(child for child in children if child))


def id_in(part):
    """Drop the mark by which a path tells a stage that was sent back."""
    return re.sub(r"[~#]\d+$", "", part)


def team_for(node):
    """Name the team through which a flow runs one of its children."""
    return f"to-{node.id}"


def squad_data(name, tree, budget):
    """Return the tree as a squad file would give it."""
    agents = {node.id: _agent(node) for node in tree.walk() if node.kind == "agent"}
    teams = {
        node.id: {"description": "Routine work.", "flow": _written(node.children[0])}
        for node in tree.walk()
        if node.kind == "team"
    }
    for child in (child for node in tree.walk() if node.kind == "flow" for child in node.children):
        teams[team_for(child)] = {"flow": _written(child)}
    fixed = {"name": name, "budget": budget, "models": MODELS, "prices": PRICES}
    return {**fixed, "agents": agents, "teams": teams, "flow": _written(tree)}


def _agent(node):
    # Prose is reserved for at four times its tokens, which would hide what a dense schema lacks.
    bulk = _BULK if node.traits.get("bulky") and not node.traits.get("dense") else ""
    instructions = f"Be {node.id}{node.traits.get('manner', '')}. {bulk}"
    output = {"output": _DENSE_OUTPUT} if node.traits.get("dense") else {}
    return {"instructions": instructions, **node.options, **output}


def _written(node):
    if node.kind in ("agent", "team", "flow"):
        return node.id
    body, shared = dict(node.options), {"id": node.id}
    if node.kind == "tool":
        given = (
            {} if body["name"] == LISTER else {"what": {"from": "input || task"}, **TOOLS[body["name"]].given}
        )
        answer = {"answer": node.traits["answer"]} if "answer" in node.traits else {}
        body["arguments"] = {"place": node.id, **given, **answer}
    elif node.kind == "approval" and "answer" in node.traits:
        shared["input"] = node.traits["answer"]
    elif node.kind == "each" and "lister" not in node.traits:
        shared["input"] = list(node.traits["items"])
    for child in node.children:
        if child.slot in LISTED_SLOTS:
            body.setdefault(child.slot, []).append(_written(child))
        elif child.slot in CASES:
            body.setdefault("cases", {})[child.slot] = _written(child)
        elif child.slot != "peers":
            body[child.slot] = _written(child)
    return {node.kind: body, **shared}
