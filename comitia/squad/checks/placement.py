"""Checks that each node can do what its place in the tree asks of it."""

from collections.abc import Iterator

from comitia.squad.base import Location, Problem
from comitia.squad.checks.data_flow import Outputs
from comitia.squad.deciding import Orchestrator, Plan, Swarm, Triage
from comitia.squad.node import Node, Step
from comitia.squad.patterns import APPROVING_CHOICES, Approval, Parallel, Pipeline, ToolStep, Vote
from comitia.squad.squad import Squad
from comitia.squad.tree import below, team_of, written_nodes

# By the field that holds a child: its role, and the field that its output needs.
_ROLES = {
    "reviewer": ("reviewer", "approved"),
    "skeptic": ("skeptic", "approved"),
    "verifier": ("verifier", "approved"),
    "voters": ("voter", "choice"),
    "planner": ("planner", "tasks"),
}
_AT_ONCE = ("branches", "node", "voters", "debaters", "workers", "executors")


def placement_problems(squad: Squad) -> Iterator[Problem]:
    """Find clashing ids, labels and file names, and nodes that cannot stand where they do."""
    for node, at in written_nodes(squad):
        yield from _repeats(node, at)
    yield from _misplaced(squad, squad.flow, ("flow",), None, False)
    problems: list[Problem] = []
    _saved(squad, squad.flow, ("flow",), problems)
    yield from problems


def role_problems(squad: Squad, outputs: Outputs) -> Iterator[Problem]:
    """Find nodes whose declared output lacks what their role is asked for."""
    for node, at in written_nodes(squad):
        for field, child, place in below(squad, node, at):
            if field in _ROLES and (message := _unfit(squad, outputs, last_of(squad, child), *_ROLES[field])):
                yield Problem(message, place)


def last_of(squad: Squad, node: Node) -> Node:
    """Return the node that gives this one's output, looking through teams and pipelines."""
    if team := team_of(squad, node):
        return last_of(squad, team.flow)
    return last_of(squad, node.stages[-1]) if isinstance(node, Pipeline) else node


def _unfit(squad: Squad, outputs: Outputs, node: Node, role: str, needed: str) -> str | None:
    if isinstance(node, Vote) and needed == "approved" and APPROVING_CHOICES.isdisjoint(node.choices):
        choices = ", ".join(sorted(APPROVING_CHOICES))
        return f"As a {role}, this vote could never accept. Give it one of these choices: {choices}."
    if not isinstance(node, Step | ToolStep):
        return None
    shape, agent = outputs.of(node.name), squad.agents.get(node.name)
    if shape.fields is not None:
        fits = needed in shape.fields
    else:
        is_a_choice = needed == "choice" and shape.values is not None
        fits = not agent or agent.output is None or shape.type in (None, "object") or is_a_choice
    remedy = "Add that field, or remove its output." if agent else "Add that field."
    return None if fits else f"A {role} gives '{needed}', which the output of '{node.name}' lacks. {remedy}"


def _repeats(node: Node, at: Location) -> Iterator[Problem]:
    named: list[tuple[str | None, Location]] = []
    is_team = isinstance(node, Orchestrator | Plan | Triage)
    for keys, child in node.children():
        if keys[1] in ("workers", "executors", "pipelines"):
            named.append((child.label, (*at, *keys)))
        elif len(keys) > 2 and keys[1] != "cases":
            named.append((child.id, (*at, *keys, "id")))
            if isinstance(node, Pipeline) and isinstance(child, Parallel):
                # The parallel itself reports repeats among its own branches.
                ids = {branch.id: index for index, branch in enumerate(child.branches)}
                named += [(name, (*at, *keys, "parallel", "branches", i, "id")) for name, i in ids.items()]
    seen = set()
    for name, place in named:
        if name in seen and is_team:
            yield Problem(f"Two of these are called '{name}', and are chosen by name. Give one an id.", place)
        elif name in seen and name:
            yield Problem(f"The id '{name}' is already used in this {node.kind}. Rename one.", place)
        seen.add(name)


def _misplaced(
    squad: Squad, node: Node, at: Location, fan_out: str | None, in_triage: bool
) -> Iterator[Problem]:
    if isinstance(node, Swarm) and node.interactive and fan_out:
        message = (
            f"A run has one conversation, and inside '{fan_out}' several could be open at once. "
            "Move this swarm out, or remove 'interactive'."
        )
        yield Problem(message, (*at, "swarm", "interactive"))
    if isinstance(node, Approval) and in_triage:
        yield Problem(
            "Another route of the triage would skip this approval. Put it around or after the triage.", at
        )
    for field, child, place in below(squad, node, at):
        at_once = field in _AT_ONCE or (isinstance(node, Plan) and field != "planner")
        inside = in_triage or isinstance(node, Triage)
        yield from _misplaced(squad, child, place, node.kind if at_once else fan_out, inside)


def _saved(squad: Squad, node: Node, at: Location, problems: list[Problem]) -> dict[str, Problem]:
    """Return the files saved under a node, each with the complaint to make if it is saved again."""
    groups: list[dict[str, Problem]] = []
    alternatives: dict[str, Problem] = {}
    for field, child, place in below(squad, node, at):
        saved = _saved(squad, child, place, problems)
        if field in ("cases", "default", "pipelines", "ad_hoc"):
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
