"""A run's record in full, for reading and as files."""

from collections.abc import Iterator
from pathlib import Path
from textwrap import indent
from typing import Any

from comitia.cli import output, views
from comitia.errors import InputError, NotFoundError, did_you_mean
from comitia.formats import render_file, write_files
from comitia.protocol.chat import ChatMessage
from comitia.protocol.messages import (
    Block,
    StoredMessage,
    TextBlock,
    ThinkingBlock,
    ToolResultBlock,
    ToolUseBlock,
    parse_block,
)
from comitia.protocol.public import Result, RunState
from comitia.starter import RunHandle
from comitia.store.records.reading import GateReport, RunReport, StepReport, ToolReport

_INPUT_CHARACTERS = 300


def print_run(report: RunReport, state: RunState) -> None:
    """Print a run, down to each step's line."""
    run = report.run
    output.say(views.heading(state))
    output.say(f"Run {run.run_id}, workflow id {run.workflow_id}, trace id {run.trace_id}", "dim")
    if run.parent_run_id:
        output.say(views.parentage(run), "dim")
    if run.definition:
        output.say(f"Definition {run.definition}", "dim")
    _section("Task", report.task)
    _section("Input", None if report.input is None else output.one_line(report.input, _INPUT_CHARACTERS))
    _section("Context", run.context or None)
    _section("History", "\n".join(f"{output.clock(c.at)}  {c.status}" for c in report.status_changes))
    output.say("\nSteps", "bold")
    output.show(views.tree(report.steps))
    _section("Conversation", "\n".join(map(_message_line, report.messages)))
    _section(
        "Tools that would have run", "\n".join(map(stand_in_line, report.tool_calls)) if run.dry else None
    )
    _section("Approvals", "\n".join(line for gate in report.approvals for line in _gate_lines(gate)))
    steered = (f"{output.clock(done.at)}  {views.intervention_line(done)}" for done in report.interventions)
    _section("Steering", "\n".join(steered))
    _section("Refused", "\n".join(f"{output.clock(r.at)}  {r.signal}: {r.reason}" for r in report.refused))
    _section("Spending", views.spending(state.usage, state.budget))
    if state.usage.by_agent:
        rows = [
            (
                f"  {name}",
                used.calls,
                f"{used.prompt_tokens:,}",
                f"{used.output_tokens:,}",
                output.money(used.usd),
            )
            for name, used in state.usage.by_agent.items()
        ]
        numbers = ["calls", "tokens in", "tokens out", "cost"]
        output.print_table(["  agent", *numbers], rows, right=numbers)
    _section("Error", run.error and f"{run.error.kind}: {run.error.message}")
    if result := report.result:
        _section("Files", "\n".join(f"{f.name}  {output.count(f.bytes, 'byte')}" for f in result.files))
        _section("Output (unverified)" if result.unverified else "Output", result.output)
        _section("Sources", "\n".join(map(str, result.sources)))
    views.print_next_commands(state)
    if report.steps:
        output.note(
            f"\nEvery conversation: {output.command('show', run.run_id, '--step', report.steps[0].path)}",
            "dim",
        )


def _message_line(message: ChatMessage) -> str:
    who = message.agent or message.by or message.role
    status = f" ({message.status})" if message.role == "user" and message.status != "answered" else ""
    return f"{message.number}  {who}{status}: {output.one_line(message.text, 1000)}"


def stand_in_line(call: ToolReport) -> str:
    """Say what a dry run would have called, and what it was given instead."""
    given = "its recorded result" if call.stand_in == "recorded" else "a placeholder"
    return f"{call.path}: {call.tool} {output.one_line(call.arguments, 200)} got {given}"


def _gate_lines(gate: GateReport) -> Iterator[str]:
    yield f"{gate.id}  {gate.status}  {output.one_line(gate.prompt, 200)}"
    for decision in gate.decisions:
        facts = ["with an edit"] if decision.edited else []
        facts += [f"adding {views.more_budget(decision.budget)}"] if decision.budget else []
        why = f": {output.one_line(decision.comment, 1000)}" if decision.comment else ""
        why = f": {output.one_line(gate.answer, 1000)}" if decision.action == "answer" else why
        yield f"  {output.clock(decision.at)}  {' '.join([decision.action, 'by', decision.by, *facts])}{why}"


def _section(title: str, value: object) -> None:
    if value is not None and value != "":
        output.say(f"\n{title}", "bold")
        output.say(indent(output.readable(value), "  "))


def narrowed(report: RunReport, step: str) -> RunReport:
    """Keep of a report only what happened in one step and below it."""
    paths = [found.path for found in report.steps]
    named = [step] if step in paths else [path for path in paths if path.endswith(f"/{step}")]
    if not named:
        ends = {*paths, *(path.rpartition("/")[2] for path in paths)}
        raise NotFoundError(f"The run has no step '{step}'. {did_you_mean(step, ends)}")

    def within(items: list[Any]) -> list[Any]:
        return [item for item in items if f"{item.path}/".startswith(tuple(f"{path}/" for path in named))]

    kept = {name: within(getattr(report, name)) for name in ("steps", "approvals", "calls", "tool_calls")}
    heads = {head: report.conversations[head] for found in kept["steps"] for head in found.heads}
    return report.model_copy(update={**kept, "conversations": heads})


def print_steps(report: RunReport) -> None:
    """Print each step with its conversations, calls and output."""
    if report.run.rehearsal or report.run.dry:
        output.say(f"({views.REHEARSAL if report.run.rehearsal else views.DRY_RUN})", "magenta")
    for step in report.steps:
        output.say(views.step_line(step))
        _print_step(report, step)
        output.say()


def _print_step(report: RunReport, step: StepReport) -> None:
    _section("Details", step.details or None)
    for message in (message for head in step.heads for message in report.conversations[head]):
        blocks = StoredMessage(None, **message).blocks
        _section(message["role"].capitalize(), "\n".join(map(_block_text, blocks)))
    calls = [
        f"{call.model}  attempt {call.attempt}  {call.state}  {call.usage.prompt_tokens:,} in  "
        f"{call.usage.output_tokens:,} out  {output.money(call.usage.usd)}"
        f"{' (estimated)' if call.estimated else ''}  {call.error or ''}".rstrip()
        for call in report.calls
        if call.path == step.path
    ]
    _section("Model calls", "\n".join(calls))
    for tool in (tool for tool in report.tool_calls if tool.path == step.path):
        _section(
            f"Tool {tool.tool} ({tool.stand_in or tool.state})",
            {"arguments": tool.arguments, "result": tool.result},
        )
    for gate in (gate for gate in report.approvals if gate.path == step.path):
        _section("Approval", "\n".join(_gate_lines(gate)))
        _section("Subject", gate.subject)
    _section("Error", step.error and f"{step.error.kind}: {step.error.message}")
    if not step.heads:
        _section("Output", step.output)
    quoted = (line for page in step.sources for line in (str(page), *(f'  "{q}"' for q in page.quotes)))
    _section("Sources", "\n".join(quoted))


def _block_text(block: Block) -> str:
    """Write a block as text, leaving out what only a machine reads."""
    match block:
        case TextBlock(text=words) | ThinkingBlock(thinking=words):
            return words
        case ToolUseBlock():
            return f"→ {block.name} {output.one_line(block.input, 2000)}"
        case ToolResultBlock(is_server=False, content=list(inner)):
            return "← " + "\n".join(_block_text(parse_block(raw)) for raw in inner)
        case ToolResultBlock(is_server=False):
            return f"← {block.content}"
    return f"[shown: {block.raw['name']}]" if block.type == "file" else f"[{block.type}]"


async def write_deliverable(run: RunHandle[Any], result: Result[Any] | None, folder: Path) -> list[Path]:
    """Write a run's saved files and its output: text as `output.txt`, data as JSON, and a list as CSV too."""
    value = result.output if result else None
    suffixes = ["txt"] if isinstance(value, str) else ["json", "csv"] if isinstance(value, list) else ["json"]
    names = [] if value is None else [f"output.{suffix}" for suffix in suffixes]
    try:
        saved = await run.download(folder)
        files = {name: render_file(name, value) for name in names if folder / name not in saved}
        return [*saved, *write_files(folder, files)]
    except InputError as error:
        again = output.command("show", run.run_id, "--out", "DIR")
        raise InputError(f"{error}\nThe run keeps its files: {again}") from None
