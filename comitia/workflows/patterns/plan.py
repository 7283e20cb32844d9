"""Plan, execute, verify, and plan again around what failed."""

from pydantic import ValidationError

from comitia.protocol.calls import Part
from comitia.protocol.catalog import Task
from comitia.protocol.failures import Fault
from comitia.protocol.payload import Payload, to_json
from comitia.protocol.records import Outcome
from comitia.protocol.values import Value
from comitia.squad.node import Node
from comitia.squad.patterns import Plan
from comitia.squad.squad import Squad
from comitia.workflows.engine.brief import Role
from comitia.workflows.engine.references import load
from comitia.workflows.engine.roles import object_shape
from comitia.workflows.engine.step import StepContext, pattern
from comitia.workflows.engine.stops import StepFailedError
from comitia.workflows.patterns.task_graph import TaskGraph, flaw_in

_PLAN_BYTES = 256 * 1024
_REPLAN = (
    "Write a new plan for what remains. Finished tasks are kept: leave them out, and name their ids in "
    "`needs` where their results are wanted. Take another approach to what failed."
)


class _Written(Payload):
    tasks: list[Task]


def description_of(squad: Squad, node: Node) -> str:
    """Return what a squad says of the agent, team or flow that a node names."""
    name = getattr(node, "name", "")
    member = squad.agents.get(name) or squad.teams.get(name) or node
    return getattr(member, "description", None) or ""


def _planner_role(squad: Squad, node: Plan) -> Role:
    agents = {executor.label: description_of(squad, executor) for executor in node.executors}
    text = {"type": "string"}
    task = object_shape(id=text, agent={**text, "enum": list(agents)}, task=text).json_schema
    task["properties"]["needs"] = {"type": "array", "items": text}
    guidance = (
        f"Plan the task as at most {node.max_tasks} tasks. Each has a short unique `id`, the `agent` who "
        "does it, the `task` itself, and `needs`: the ids of the tasks whose results it must be given. A "
        f"task starts as soon as those are done. The agents are: {to_json(agents)}"
    )
    return Role("planner", object_shape(tasks={"type": "array", "items": task}), guidance)


@pattern("plan")
async def plan(step: StepContext, node: Plan) -> Outcome:
    """Give a map from task id to output. At a limit, it holds the tasks that were finished."""
    return await plan_and_execute(TaskGraph(step, node))


async def plan_and_execute(graph: TaskGraph) -> Outcome:
    """Have plans written and carried out, until one succeeds or a limit is met."""
    step, node, brief = graph.step, graph.node, graph.step.brief
    role = _planner_role(step.squad, node)
    requests = tuple(note for note in brief.notes if note.label == "revision_request")
    so_far: tuple[Part, ...] = ()
    correction: tuple[Part, ...] = ()
    with graph.keeping_best():
        for number in range(1, node.max_replans + 2):
            step.note(round=number)
            written = await step.child(
                node.planner,
                at=number,
                role=role,
                notes=(*brief.notes, *so_far, *correction),
                rejections=brief.rejections + number - 1,
            )
            if not written.ok:
                return Outcome.stopped(written.stop_reason, graph.outputs)
            tasks = await _read(step, node, number, written.output)
            if flaw := tasks if isinstance(tasks, str) else flaw_in(tasks, node, graph.finished):
                step.note(bad_plan=flaw)
                feedback = Part(value=Value(data=f"Nothing of this plan was run. {flaw}"), label="feedback")
                correction = (Part(value=written.output, label="previous_output"), feedback)
                continue
            assert not isinstance(tasks, str)
            await graph.carry_out(number, tasks, requests)
            if not graph.setbacks or graph.refusal:
                break
            so_far, correction = await _so_far(graph, number), ()
    if not graph.tasks:
        raise StepFailedError(Fault.BAD_PLAN, f"The planner wrote no sound plan in {number} tries. {flaw}")
    return graph.outcome()


async def _read(step: StepContext, node: Plan, number: int, output: Value) -> list[Task] | str:
    """Return a plan's tasks, or why they cannot be read."""
    if step.mode.is_rehearsal:
        names = [executor.label for executor in node.executors[: node.max_tasks]]
        return [Task(id=name, agent=name, task="A placeholder task.") for name in names]
    if output.size > _PLAN_BYTES:
        return f"The plan is over {_PLAN_BYTES:,} bytes. Write shorter tasks."
    try:
        tasks = _Written.model_validate(await load(step, f"plan {number}", output, _PLAN_BYTES)).tasks
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the plan"
        return f"A plan is {{tasks: [{{id, agent, task, needs}}]}}. In {place}: {first['msg']}."
    return [task.model_copy(update={"needs": list(dict.fromkeys(task.needs))}) for task in tasks]


async def _so_far(graph: TaskGraph, number: int) -> tuple[Part, ...]:
    """Tell the planner what has become of its plans."""
    finished = graph.finished
    tasks = [{**task.model_dump(), "finished": name in finished} for name, task in graph.tasks.items()]
    told = {
        "plan": Value(data=tasks),
        "finished_tasks": graph.outputs,
        "failed_tasks": Value(parts={name: setback.why for name, setback in graph.setbacks.items()}),
    }
    parts = [
        Part(value=await graph.step.pack(value, f"{label} {number}"), label=label)
        for label, value in told.items()
    ]
    return (*parts, Part(value=Value(data=_REPLAN)))
