"""Draws a squad's tree, with its teams written out."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from itertools import count

from comitia.formats.text import terminal_text
from comitia.squad.node import SHARED_FIELDS, NamedNode, Node, Step
from comitia.squad.references import From, expressions_in
from comitia.squad.squad import Squad
from comitia.squad.tree import below


@dataclass(frozen=True)
class _Box:
    role: str
    text: str
    children: tuple["_Box", ...] = ()


def draw_text(squad: Squad) -> str:
    """Return the tree as plain text that is safe for a terminal. It is not Rich markup."""

    def lines(box: _Box, first: str, rest: str) -> Iterator[str]:
        yield first + _one_line(f"{box.role}: {box.text}" if box.role else box.text)
        for child in box.children:
            branch, trunk = ("└── ", "    ") if child is box.children[-1] else ("├── ", "│   ")
            yield from lines(child, rest + branch, rest + trunk)

    return "\n".join(lines(_root(squad), "", ""))


def draw_mermaid(squad: Squad) -> str:
    """Return the tree as a Mermaid flowchart, in which no name can act as markup."""
    numbers = count()

    def lines(box: _Box, parent: int | None) -> Iterator[str]:
        number = next(numbers)
        yield f'    n{number}["{_mermaid_text(box.text)}"]'
        if parent is not None:
            role = f'|"{_mermaid_text(box.role)}"|' if box.role else ""
            yield f"    n{parent} -->{role} n{number}"
        for child in box.children:
            yield from lines(child, number)

    return "\n".join(["flowchart LR", *lines(_root(squad), None)])


def _one_line(text: str) -> str:
    return terminal_text(" ".join(text.split()))


def _mermaid_text(text: str) -> str:
    return re.sub(r"[^\w ,.()?=-]|_", lambda match: f"#{ord(match[0])};", _one_line(text))


def _root(squad: Squad) -> _Box:
    caps = [
        f"{name}={cap:g}" if name == "usd" else f"{name}={cap}" for name, cap in squad.budget.caps.items()
    ]
    return _Box("", _noted(squad.name, caps), (_box(squad, squad.flow, ""),))


def _box(squad: Squad, node: Node, role: str) -> _Box:
    children = [_Box(said, _agent_text(squad, name, notes)) for said, name, notes in node.drawn_agents()]
    for child_role, child, keys in below(squad, node, ()):
        # A child in a mapping, such as a route's case, is known by its key.
        key = keys[2] if keys[0] == node.kind and len(keys) > 2 and isinstance(keys[2], str) else None
        said = child_role.name if child_role.is_labelled else ""
        children.append(_box(squad, child, said if key is None else f"{said} {key}"))
    notes = [f"id={node.id}"] if node.id else []
    notes += [f"when {node.when.expression}"] if node.when else []
    notes += [f"from {expression}" for expression in expressions_in(node.input)]
    notes += [f"saves {node.save}"] if node.save else []
    if isinstance(node, Step) and node.name in squad.agents:
        return _Box(role, _agent_text(squad, node.name, notes))
    title = (
        f"{squad.kind_of(node)} {node.name if isinstance(node, NamedNode) else node.flow_name or ''}".strip()
    )
    return _Box(role, _noted(title, [*_settings(node), *notes]), tuple(children))


def _settings(node: Node) -> Iterator[str]:
    unsaid = {
        *SHARED_FIELDS,
        "name",
        "description",
        *(keys[1] for keys, _ in [*node.children(), *node.agent_names()]),
    }
    said = {name for name in type(node).model_fields if name not in unsaid}
    for field, value in node.model_dump(
        mode="json", include=said, exclude_defaults=True, by_alias=False
    ).items():
        name = field.removesuffix("_")
        if isinstance(held := getattr(node, field), From):
            yield f"{name} {held.expression}"
        elif isinstance(held, timedelta):
            unit, seconds = next(
                (u, s) for u, s in zip("dhms", (86400, 3600, 60, 1), strict=True) if s == 1 or value % s == 0
            )
            yield f"{name}={value / seconds:g}{unit}"
        elif isinstance(value, list):
            yield f"{name}={' '.join(map(_item_text, value))}"
        elif not isinstance(value, dict):
            yield name if value is True else str(value) if name == node.shorthand else f"{name}={value}"


def _item_text(item: object) -> str:
    return " ".join(expressions_in(item)) or str(item)


def _agent_text(squad: Squad, name: str, notes: list[str]) -> str:
    agent = squad.agents[name]
    has = [f"uses {' '.join(agent.tools)}"] if agent.tools else []
    has += ["memory"] if agent.memory else []
    has += ["asks"] if agent.can_ask else []
    return _noted(name, [agent.model or agent.tier, *has, *notes])


def _noted(title: str, notes: list[str]) -> str:
    return f"{title} ({', '.join(notes)})" if notes else title
