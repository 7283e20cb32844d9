"""Finds a squad's mistakes before any money is spent."""

from collections.abc import Iterator
from itertools import chain

from comitia.squad.agent import Agent
from comitia.squad.base import Location, Problem, SquadError
from comitia.squad.checks.data_flow import Outputs, reference_problems
from comitia.squad.checks.names import guard_problems, name_problems, output_problems
from comitia.squad.checks.placement import last_of, placement_problems, role_problems
from comitia.squad.code import Code
from comitia.squad.declared import schema_of
from comitia.squad.limits import MAX_PROBLEMS
from comitia.squad.node import Node, Step
from comitia.squad.shapes import shape_of
from comitia.squad.tree import SquadTree, below, require_bounded, written_nodes
from comitia.squad.web_search import readings, search_allowance


def require_sound(squad: SquadTree, code: Code | None = None) -> None:
    """Raise `SquadError` if the squad has mistakes. Tools and models are checked when `code` is given."""
    if problems := find_problems(squad, code):
        raise SquadError(problems)


def find_problems(squad: SquadTree, code: Code | None = None) -> list[Problem]:
    """Return the mistakes that keep a squad from running, up to `MAX_PROBLEMS` of them.

    Args:
        code: All that the worker serves. Without it, an unknown name may yet be a tool or a model.
    """
    try:
        require_bounded(squad)
    except SquadError as error:
        return error.problems
    problems: dict[Problem, None] = {}
    for problem in _problems(squad, code or squad.code, code is not None):
        problems[problem] = None
        if len(problems) == MAX_PROBLEMS:
            break
    return list(problems)


def _remembering_mistake(agent: Agent) -> str | None:
    read = set(agent.namespaces)
    if not agent.remember or (agent.remember is True and len(read) == 1):
        return None
    if not read:
        return "There is nowhere to remember. Add 'memory: NAMESPACE'."
    if agent.remember not in read:
        return (
            "An agent writes to one of the namespaces that it reads. Give that one here, as under 'memory'."
        )
    if isinstance(agent.remember, str) and not all(isinstance(given, str) for given in read):
        return (
            f"Every tenant reads '{agent.remember}', so one's notes would reach the rest. Give the reference."
        )
    return None


def _problems(squad: SquadTree, code: Code, complete: bool) -> Iterator[Problem]:
    yield from name_problems(squad, code, complete)
    yield from guard_problems(squad, code, complete)
    for name, agent in squad.agents.items():
        if mistake := _remembering_mistake(agent):
            yield Problem(mistake, ("agents", name, "remember"))
    yield from placement_problems(squad)
    unsound, is_declared_soundly = set(), True
    for problem in output_problems(squad, code, complete):
        if problem.location[0] == "agents":
            unsound.add(str(problem.location[1]))
        is_declared_soundly &= problem.location[0] not in ("input", "context")
        yield problem
    outputs = Outputs(squad, code, unsound)
    yield from role_problems(squad, outputs)
    declared = (squad.input, squad.context) if is_declared_soundly else (None, None)
    yield from reference_problems(
        squad, outputs, *(shape_of(schema_of(each, code.models)) for each in declared)
    )


def find_warnings(squad: SquadTree, code: Code | None = None) -> list[Problem]:
    """Return what is allowed in a sound squad, but is probably not meant."""
    used = {*squad.agents_under(), *(node.name for node in squad.walk() if isinstance(node, Step))}
    unused = [
        Problem(f"'{name}' is never used. Put it in the flow, or remove it.", (section, name))
        for section, names in (("agents", squad.agents), ("teams", squad.teams))
        for name in names
        if name not in used
    ]
    doubts = chain.from_iterable(_doubts(squad, node, at) for node, at in written_nodes(squad))
    searches = [
        _unbounded_search(squad, agent) for agent in squad.agents_under().values() if agent.web_search
    ]
    return [*doubts, *unused, *searches]


def _unbounded_search(squad: SquadTree, agent: Agent) -> Problem:
    allowance = search_allowance(agent.web_search)
    message = (
        f"'{agent.name}' searches the web. Each of its calls reserves {allowance:,} tokens for results, and "
        f"its own input {readings(agent.web_search)} times over. Nobody knows the size of results "
        "beforehand, so calls that are under way can pass a budget."
    )
    caps = [budget.tokens for budget in (squad.budget, agent.budget) if budget and budget.tokens is not None]
    if caps and min(caps) <= allowance:
        message += f" No call fits the cap of {min(caps):,} tokens. Raise it, or lower web_search."
    return Problem(message, ("agents", agent.name, "web_search"))


def _doubts(squad: SquadTree, node: Node, at: Location) -> Iterator[Problem]:
    yield from (problem.under(at) for problem in node.warnings())
    makers = node.children_where(lambda role: role.is_checked)
    prompts = {_prompt(agent): agent.name for maker in makers if (agent := _agent(squad, maker))}
    for role, child, place in below(squad, node, at):
        checker = _agent(squad, child) if role.must_give == "approved" else None
        if checker and (maker_name := prompts.get(_prompt(checker))):
            message = (
                f"The {role.name} '{checker.name}' has the instructions of '{maker_name}', whose work it "
                "checks, and will share its blind spots. Tell it what to look for."
            )
            yield Problem(message, place)


def _agent(squad: SquadTree, node: Node) -> Agent | None:
    last = last_of(squad, node)
    return squad.agents.get(last.name) if isinstance(last, Step) else None


def _prompt(agent: Agent) -> str:
    return " ".join(agent.instructions.casefold().split())


def needed_extras(squad: SquadTree) -> dict[str, str]:
    """Return each optional extra that a worker needs for this squad, with what needs it."""
    reasons = [f"The memory of '{name}'" for name, agent in squad.agents_under().items() if agent.memory]
    reasons += ["The squad's archive"] if squad.archive else []
    reasons += [f"A {node.kind}" for node in squad.walk() if node.needs_memory]
    return {"memory": reasons[0]} if reasons else {}
