"""Checks that each node can do what its place in the tree asks of it."""

from collections.abc import Iterator, Sequence

from comitia.squad.base import Location, Problem
from comitia.squad.checks.data_flow import Outputs
from comitia.squad.child_role import ChildRole
from comitia.squad.node import Ancestors, NamedNode, Node
from comitia.squad.tree import SquadTree, below, team_of, written_nodes


def placement_problems(squad: SquadTree) -> Iterator[Problem]:
    """Find clashing ids, labels and file names, and nodes that cannot stand where they do."""
    for node, at in written_nodes(squad):
        yield from _repeats(node, at)
    yield from _misplaced(squad, squad.flow, ("flow",), ())
    problems: list[Problem] = []
    _saved(squad, squad.flow, ("flow",), problems)
    yield from problems


def role_problems(squad: SquadTree, outputs: Outputs) -> Iterator[Problem]:
    """Find nodes whose declared output lacks what their role is asked for."""
    for node, at in written_nodes(squad):
        for role, child, place in below(squad, node, at):
            if role.must_give and (message := _unfit(squad, outputs, last_of(squad, child), role)):
                yield Problem(message, place)


def last_of(squad: SquadTree, node: Node) -> Node:
    """Return the node that gives this one's output, looking through teams and pipelines."""
    if team := team_of(squad, node):
        return last_of(squad, team.flow)
    stages = node.children_where(lambda role: role.in_sequence)
    return last_of(squad, stages[-1]) if stages else node


def _unfit(squad: SquadTree, outputs: Outputs, node: Node, role: ChildRole) -> str | None:
    if not isinstance(node, NamedNode):
        return node.unfit_for(role)
    needed = role.must_give
    shape, agent = outputs.of(node.name), squad.agents.get(node.name)
    if shape.fields is not None:
        fits = needed in shape.fields
    else:
        is_a_choice = needed == "choice" and shape.values is not None
        fits = not agent or agent.output is None or shape.type in (None, "object") or is_a_choice
    remedy = "Add that field, or remove its output." if agent else "Add that field."
    message = f"A {role.name} gives '{needed}', which the output of '{node.name}' lacks. {remedy}"
    return None if fits else message


def _repeats(node: Node, at: Location) -> Iterator[Problem]:
    labels, ids = [], []
    for keys, child in node.children():
        role, place = node.role_of(keys[1]), (*at, *keys)
        if role.is_chosen_by_name:
            labels.append((child.label, place))
        elif isinstance(keys[-1], int):
            ids.append((child.id, (*place, "id")))
        if role.in_sequence:
            # The child itself reports repeats among its own children.
            inner = [(inside, one) for inside, one in child.children() if child.role_of(inside[1]).shares_id]
            ids += {one.id: (*place, *inside, "id") for inside, one in inner}.items()
    for name, place in _repeated(labels):
        yield Problem(f"Two of these are called '{name}', and are chosen by name. Give one an id.", place)
    for name, place in _repeated(ids):
        yield Problem(f"The id '{name}' is already used in this {node.kind}. Rename one.", place)


def _repeated(named: Sequence[tuple[str | None, Location]]) -> list[tuple[str, Location]]:
    first = dict(reversed(named))
    return [(name, place) for name, place in named if name and place != first[name]]


def _misplaced(squad: SquadTree, node: Node, at: Location, ancestors: Ancestors) -> Iterator[Problem]:
    yield from (problem.under(at) for problem in node.placement_problems(ancestors))
    for role, child, place in below(squad, node, at):
        yield from _misplaced(squad, child, place, [*ancestors, (node, role)])


def _saved(squad: SquadTree, node: Node, at: Location, problems: list[Problem]) -> dict[str, Problem]:
    """Return the files saved under a node, each with the complaint to make if it is saved again."""
    groups: list[dict[str, Problem]] = []
    alternatives: dict[str, Problem] = {}
    for role, child, place in below(squad, node, at):
        saved = _saved(squad, child, place, problems)
        if role.is_alternative:
            alternatives |= saved
        else:
            groups.append(saved)
    groups.append(alternatives)
    if node.save:
        message = f"'{node.save}' is saved by another step too, and one would be lost. Rename one."
        # Windows and macOS take names that differ only in case for one file.
        groups.append({node.save.casefold(): Problem(message, (*at, "save"))})
    files: dict[str, Problem] = {}
    for group in groups:
        problems += [problem for name, problem in group.items() if name in files]
        files |= group
    return files
