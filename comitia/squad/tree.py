"""Walks a squad's tree with the place of each node, and keeps the tree within its limits."""

from collections.abc import Iterator

from comitia.squad.base import Location, Problem, SquadError
from comitia.squad.limits import MAX_DEPTH, MAX_NODES
from comitia.squad.node import Node, Step
from comitia.squad.squad import Squad, Team


def team_of(squad: Squad, node: Node) -> Team | None:
    """Return the team that a node names, if it names one."""
    return squad.teams.get(node.name) if isinstance(node, Step) and node.name not in squad.agents else None


def below(squad: Squad, node: Node, at: Location) -> Iterator[tuple[str, Node, Location]]:
    """Yield each child, or a team's flow, with the field that holds it and where it is written."""
    if team := team_of(squad, node):
        yield "flow", team.flow, ("teams", team.name, "flow")
    for keys, child in node.children():
        yield str(keys[1]), child, (*at, *keys)


def _roots(squad: Squad) -> Iterator[tuple[Node, Location]]:
    yield squad.flow, ("flow",)
    yield from ((team.flow, ("teams", name, "flow")) for name, team in squad.teams.items())


def written_nodes(squad: Squad) -> Iterator[tuple[Node, Location]]:
    """Yield each node where it is written, in the flow and in every team."""
    waiting = list(_roots(squad))[::-1]
    while waiting:
        node, at = waiting.pop()
        yield node, at
        waiting += reversed([(child, (*at, *keys)) for keys, child in node.children()])


def require_bounded(squad: Squad) -> None:
    """Raise `SquadError` if, with its teams written out, the tree is endless, too deep or too large."""
    measured: dict[int, tuple[int, int]] = {}

    def measure(node: Node, at: Location, depth: int, teams: tuple[str, ...]) -> tuple[int, int]:
        if team := team_of(squad, node):
            if team.name in teams:
                loop = " → ".join((*teams[teams.index(team.name) :], team.name))
                message = f"The team '{team.name}' contains itself: {loop}. To repeat work, use a review."
                raise SquadError([Problem(message, at)])
            teams = (*teams, team.name)
        if id(node) not in measured and depth <= MAX_DEPTH:
            sizes = [measure(child, place, depth + 1, teams) for _, child, place in below(squad, node, at)]
            measured[id(node)] = (1 + max((s[0] for s in sizes), default=0), 1 + sum(s[1] for s in sizes))
        height, count = measured.get(id(node), (1, 1))
        if depth + height - 1 > MAX_DEPTH:
            message = f"With its teams written out, the tree is over {MAX_DEPTH} nodes deep. Flatten it."
            raise SquadError([Problem(message, at)])
        if count > MAX_NODES:
            message = f"With its teams written out, this has over {MAX_NODES:,} nodes. Use an each."
            raise SquadError([Problem(message, at)])
        return height, count

    for node, at in _roots(squad):
        measure(node, at, 1, (str(at[1]),) if at[0] == "teams" else ())
