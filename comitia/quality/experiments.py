"""What goes into a comparison: its tasks, its baseline, and the checks made before any spending."""

from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from comitia.errors import InputError, did_you_mean
from comitia.protocol.comparing import MAX_TASK_BYTES, MAX_TASKS, Case, Experiment
from comitia.protocol.payload import to_json
from comitia.squad.checks.soundness import require_sound
from comitia.squad.code import Code
from comitia.squad.flow_links import with_flows
from comitia.squad.loading.files import read_squad
from comitia.squad.squad import Squad

_SINGLE = (
    "You do alone a job that a team would otherwise share. Their briefs follow. Do all of it yourself, check "
    "your own work as they would, and reply with the finished result alone."
)


def cases_from(rows: Any, task: str | None = None, context: Mapping[str, Any] | None = None) -> list[Case]:
    """Read a list of tasks: texts, or rows with a `task` whose other fields are the input.

    Args:
        task: One task for every row, which is then the input as a whole.
        context: For every task. A row's own `context`, if it is a mapping, adds to it.
    """
    rows = [rows] if isinstance(rows, dict | str) else rows
    if not isinstance(rows, list) or not rows:
        raise InputError("There are no tasks. Give a list of texts, or rows with a 'task' column.")
    if len(rows) > MAX_TASKS:
        raise InputError(f"There are {len(rows):,} tasks, and the limit is {MAX_TASKS:,}. Take a sample.")
    shared = dict(context or {})
    if task is not None:
        return [Case(task=task, input=row, context=shared) for row in rows]
    return [_case(number, row, shared) for number, row in enumerate(rows, 1)]


def _case(number: int, row: Any, context: dict[str, Any]) -> Case:
    fields = dict(row) if isinstance(row, dict) else {"task": row}
    key = "task" if "task" in fields else next((k for k in fields if k.strip().casefold() == "task"), None)
    if key is None:
        raise InputError(
            f"Row {number} has no 'task', only: {', '.join(list(fields)[:10])[:300]}. "
            "Add that column, or give one task for all rows with --task."
        )
    task = fields.pop(key)
    if not isinstance(task, str) or not task.strip():
        raise InputError(f"The task of row {number} is blank or is not text. Write it, or remove the row.")
    own = fields.pop("context") if isinstance(fields.get("context"), dict) else {}
    given = fields["input"] if list(fields) == ["input"] else fields or None
    return Case(task=task, input=None if given == "" else given, context=context | own)


def require_comparable(experiment: Experiment, code: Code) -> None:
    """Raise `InputError` for whatever would fail a comparison, or leave it waiting for ever."""
    for variant, definition in experiment.squads.items():
        squad = with_flows(read_squad(definition), code, keeps_members=True)
        require_sound(squad, code)
        if any(node.takes_messages for node in squad.walk()):
            raise InputError(
                f"{variant} waits for messages, and a comparison sends none. Remove 'chat' or 'interactive'."
            )
    if experiment.budget.on_exceeded == "ask":
        raise InputError("A comparison never waits for a person. Remove on_exceeded from its budget.")
    for name in experiment.judging.rubric.checks if experiment.judging.rubric else ():
        if name not in code.tools:
            raise InputError(
                f"The rubric's check '{name}' is not a tool here. {did_you_mean(name, code.tools)}"
            )
    for number, case in enumerate(experiment.cases, 1):
        if len(to_json([case.task, case.context]).encode()) > MAX_TASK_BYTES:
            raise InputError(f"Task {number} is over {MAX_TASK_BYTES:,} bytes. Move long text to its input.")


def single_agent(squad: Squad) -> Squad:
    """Return one standard-tier agent with all of a squad's briefs, and its budget, output and memory.

    It gets only the tools of agents that come before any approval, since it has none to guard the rest.
    """
    agents = squad.agents_under()
    unguarded = [
        name
        for node in takewhile(lambda node: not node.is_gate, squad.walk())
        for name in squad.agents_of(node)
    ]
    briefs = "\n\n".join(f"## {name}\n{agent.instructions}" for name, agent in agents.items())
    definition = squad.to_data()
    memories = [agent["memory"] for agent in definition.get("agents", {}).values() if "memory" in agent]
    single = {
        "instructions": f"{_SINGLE}\n\n{briefs}",
        "tools": list(dict.fromkeys(tool for name in unguarded for tool in agents[name].tools)),
        "web_search": max((agent.web_search for agent in agents.values()), default=0),
        "memory": memories[0] if memories else None,
        "output": squad.output,
    }
    kept = {
        name: definition[name] for name in ("budget", "models", "prices", "judging") if name in definition
    }
    name = "single-agent"
    return read_squad({"name": name, "agents": {name: single}, "flow": name, **kept}).with_code(squad.code)
