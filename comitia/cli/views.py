"""How a run looks: its heading, its tree of steps, its gates and the commands that move it on."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from comitia.cli import output
from comitia.cli.output import count, money, text
from comitia.protocol.public import Gate, Intervention, Outage, RunState, StepState
from comitia.protocol.usage import Usage
from comitia.squad.budget import Budget
from comitia.store.records.runs import RunSummary

REHEARSAL = "rehearsal: placeholder replies, no tool runs"
DRY_RUN = "dry run: no tool acts"
# A command stays for a wait that ends this soon, and leaves any other to a later command or a worker.
_SHORT_WAIT = timedelta(seconds=60)

_MARKS = {
    "running": ("…", "cyan"),
    "waiting": ("?", "yellow"),
    "done": ("✓", "green"),
    "stopped": ("!", "yellow"),
    "skipped": ("-", "dim"),
    "failed": ("✗", "red"),
    "cancelled": ("✗", "dim"),
}
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_STATUS_STYLES = {"waiting_human": "yellow", "failed": "red", "cancelled": "dim", "completed": "green"}


def status_of(run: RunState | RunSummary) -> Text:
    """Write a run's status, with the reason if it stopped short."""
    if run.status == "completed" and not run.ok:
        return text(
            f"completed: {run.stop_reason}{f' at the limit {run.limit}' if run.limit else ''}", "yellow"
        )
    return text(run.status, _STATUS_STYLES.get(run.status, "cyan"))


def spending(usage: Usage, budget: Budget) -> str:
    """Write what has been used, beside each cap."""
    usd = "cost unknown" if usage.usd is None else money(usage.usd)
    parts = [usd if budget.usd is None else f"{usd} of {money(budget.usd)}"]
    for noun, used, cap in (("call", usage.calls, budget.calls), ("token", usage.tokens, budget.tokens)):
        parts.append(count(used, noun) if cap is None else f"{used:,} of {count(cap, noun)}")
    return " · ".join(parts)


def heading(state: RunState) -> Text:
    """Write a run's squad and status, and say if it is a rehearsal or a dry run."""
    line = Text.assemble(text(state.squad or state.workflow_id, "bold"), "  ", status_of(state))
    line += text(f"  (paused by {output.one_line(state.paused_by)})" if state.paused else "", "yellow")
    label = REHEARSAL if state.rehearsal else DRY_RUN if state.dry else None
    return line + text(f"  ({label})", "magenta") if label else line


def parentage(run: RunState | RunSummary) -> str:
    """Say which run a resume goes on from."""
    if run.dry:
        return f"It is a dry run from {run.parent_run_id}, and changes no real run."
    return f"It resumes {run.parent_run_id}, whose spending it counts."


def overview(state: RunState, *, height: int | None = None, is_live: bool = False) -> RenderableType:
    """Draw a run with its steps. Given a height, it folds finished work to fit."""
    return Group(
        heading(state),
        tree(state.steps, height, is_live=is_live),
        text(spending(state.usage, state.budget), "dim"),
        *map(outage_line, state.waiting_for),
    )


def outage_line(outage: Outage) -> Text:
    """Say which model a run waits for, and why."""
    until = f", until {output.clock(outage.until)} at most" if outage.until else ""
    return text(f"Waiting for {outage.model}{until}: {output.one_line(outage.reason, 200)}", "yellow")


def tree(steps: Sequence[StepState], height: int | None = None, *, is_live: bool = False) -> RenderableType:
    """Draw steps under their parents, each with the time and money that it took."""
    paths = {step.path for step in steps}
    children: dict[str | None, list[StepState]] = defaultdict(list)
    for step in steps:
        children[step.parent if step.parent in paths else None].append(step)
    is_crowded = height is not None and len(steps) > height

    def rows(parent: StepState | None, trunk: str) -> Iterator[tuple[str, str, StepState]]:
        below = children[parent.path if parent else None]
        for step in below:
            branch, rest = ("└─ ", "   ") if step is below[-1] else ("├─ ", "│  ")
            name = step.path.removeprefix(f"{parent.path}/") if parent else step.path
            yield (trunk + branch if parent else ""), name, step
            if not (is_crowded and step.ended_at):
                yield from rows(step, trunk + rest if parent else "")

    drawn = list(rows(None, ""))
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=False)
    for _ in range(2):
        grid.add_column(justify="right", no_wrap=True, style="dim")
    grid.add_column(style="dim")
    if height is not None and (excess := len(drawn) - height + 1) > 1:
        oldest_first = sorted(drawn, key=lambda row: row[2].ended_at is None)
        hidden = {step.path for _, _, step in oldest_first[:excess]}
        drawn = [row for row in drawn if row[2].path not in hidden]
        grid.add_row(text(f"{count(excess, 'step')} not shown", "dim"))
    for guide, name, step in drawn:
        label = Text.assemble((guide, "dim"), _mark(step, is_live=is_live), " ", text(name))
        cells = [label, text(_elapsed(step)), text(_cost(step)), text(_remarks(step))]
        for cell in cells:
            cell.no_wrap, cell.overflow = True, "ellipsis"
        grid.add_row(*cells)
    return grid


def step_line(step: StepState) -> Text:
    """Write a finished step on one line, for a log."""
    facts = "  ".join(fact for fact in (_elapsed(step), _cost(step), _remarks(step)) if fact)
    return Text.assemble(_mark(step), " ", text(step.path), "  ", text(facts, "dim"))


def _mark(step: StepState, *, is_live: bool = False) -> Text:
    mark, style = _MARKS[step.status]
    if is_live and step.status == "running":
        mark = _SPINNER[int(datetime.now(UTC).timestamp() * 8) % len(_SPINNER)]
    return text(mark, style)


def _elapsed(step: StepState) -> str:
    return output.duration(max(0, ((step.ended_at or datetime.now(UTC)) - step.started_at).total_seconds()))


def _cost(step: StepState) -> str:
    return money(step.usage.usd) if step.usage.calls or step.usage.usd != 0 else ""


def _remarks(step: StepState) -> str:
    details = step.details
    remarks: list[Any] = ["output set" if details.get("replaced") else "reused" if step.reused else None]
    remarks.append(step.error.kind if step.error else step.stop_reason if step.status == "stopped" else None)
    if "total" in details and "finished" in details:
        remarks.append(f"{details['finished']:,} of {details['total']:,}")
    if isinstance(tally := details.get("tally"), dict):
        remarks += [f"{choice} {votes}" for choice, votes in tally.items()]
    if details.get("decision") == "skipped":
        remarks.append("nobody was asked")
    elif details.get("by"):
        remarks.append(f"{details.get('decision')} by {', '.join(details['by'])}")
    if limit := details.get("waiting_for_limit"):
        remarks.append(f"waits for the limit {limit}")
    if step.kind == "wait":
        until = details.get("until") if step.status == "waiting" else None
        remarks += [details.get("event"), until and f"until {output.clock(datetime.fromisoformat(until))}"]
    remarks += [details.get(name) for name in ("chosen", "route", "model")]
    return output.one_line(", ".join(str(remark) for remark in remarks if remark))


def gate_view(gate: Gate, *, boxed: bool = False) -> RenderableType:
    """Show what a person is asked, with the whole of what they would approve."""
    facts = [f"id {gate.id}", f"at {gate.path}"]
    ending = "is approved by itself" if gate.on_timeout == "approve" else "expires"
    facts += [f"{ending} {output.clock(gate.deadline)}"] if gate.deadline else []
    facts += [f"for {' or '.join(gate.approvers)}"] if gate.approvers else []
    if gate.required > 1:
        so_far = [decision.by for decision in gate.decisions]
        facts.append(f"{len(so_far)} of {gate.required} approvals {', '.join(so_far)}".strip())
    subject = text(_budget_lines(gate.subject) if gate.kind == "budget" else output.readable(gate.subject))
    if not boxed:
        # Indented, so that the subject cannot pass for the lines around it.
        subject = text("\n".join(f"  │ {line}" for line in subject.plain.split("\n")))
    # A model may have written it, so its later lines must not pass for Comitia's own either.
    prompt = gate.prompt.replace("\n", "\n  │ ")
    lines: list[RenderableType] = [text(prompt, "bold yellow"), text(" · ".join(facts), "dim")]
    if gate.unverified:
        lines.append(text("Unverified: the review ran out of rounds without accepting this.", "red"))
    if gate.subject is not None:
        lines.append(Panel(subject, border_style="yellow", expand=False) if boxed else subject)
    lines += [
        text(f"  {number}. {output.one_line(choice, 500)}") for number, choice in enumerate(gate.choices, 1)
    ]
    if gate.answer_schema:
        lines.append(text(f"The answer must match: {output.one_line(gate.answer_schema, 2000)}", "dim"))
    return Group(*lines)


def _budget_lines(subject: dict[str, dict[str, Any]]) -> str:
    def amount(name: str, value: Any) -> str:
        return money(value) if name == "usd" else str(value) if name == "agent" else count(value, name[:-1])

    return "\n".join(
        f"{title.replace('_', ' '):10} {', '.join(amount(*fact) for fact in facts.items())}"
        for title, facts in subject.items()
    )


def more_budget(budget: Budget) -> str:
    """Suggest what to add to a budget: as much again."""
    return ",".join(f"{name}={round(cap, 6) or 1}" for name, cap in budget.caps.items())


def waits_long(state: RunState) -> bool:
    """Tell whether a step waits for an event or sleeps for long, and no wait is about to end by itself."""
    waits = [step.details for step in state.steps if step.kind == "wait" and step.status == "waiting"]
    now = datetime.now(UTC)

    def ends_soon(wait: dict[str, Any]) -> bool:
        patience = timedelta() if "event" in wait else _SHORT_WAIT
        return bool(wait.get("until")) and datetime.fromisoformat(wait["until"]) <= now + patience

    return bool(waits) and not any(map(ends_soon, waits))


def next_commands(state: RunState, extra: Sequence[object] = ()) -> list[str]:
    """Return the commands that would move a waiting run on. `extra` goes on those that may end it well."""
    commands = []
    for gate in state.pending_approvals:
        more = ("--budget", more_budget(state.budget)) if gate.kind == "budget" else ()
        if gate.kind == "question":
            commands.append(output.command("answer", state.run_id, gate.id, "your answer", *extra))
        else:
            commands.append(output.command("approve", state.run_id, gate.id, *more, *extra))
        if gate.revisable:
            commands.append(output.command("revise", state.run_id, gate.id, "--comment", "what to change"))
        commands.append(output.command("reject", state.run_id, gate.id))
    if state.listening:
        commands.append(output.command("say", state.run_id, "your message"))
    if state.paused:
        commands.append(output.command("unpause", state.run_id, *extra))
    names = dict.fromkeys(event.name for event in state.awaited_events)
    commands += [output.command("send", state.run_id, name, *extra) for name in names]
    if not commands and waits_long(state):
        commands.append(output.command("resume", state.run_id, *extra))
    return commands


def intervention_line(done: Intervention) -> str:
    """Say who steered or paused a run, and how."""
    if done.action != "steer":
        return f"{done.action.capitalize()}d by {output.one_line(done.by)}"
    who = output.one_line(f"{done.by}, for {done.step}" if done.step else done.by, 300)
    return f"Note {done.number} from {who}: {output.one_line(done.text, 1000)}"


def print_state(state: RunState, extra: Sequence[object] = ()) -> None:
    """Print a run as it stands, with its gates and the commands to go on."""
    output.show(overview(state))
    output.say(f"Run {state.run_id}, workflow id {state.workflow_id}", "dim")
    if state.parent_run_id:
        output.say(parentage(state), "dim")
    if state.error:
        output.say(f"{state.error.kind}: {state.error.message}", "red")
    for note in state.notes:
        output.say(intervention_line(note))
    for refusal in state.refused:
        output.say(f"Refused '{refusal.signal}': {refusal.reason}", "yellow")
    for gate in state.pending_approvals:
        output.say()
        output.show(gate_view(gate))
    print_next_commands(state, extra)


def print_next_commands(state: RunState, extra: Sequence[object] = ()) -> None:
    """Print the commands that would move a waiting run on, if there are any."""
    if commands := next_commands(state, extra):
        output.say("\nTo go on:")
        for command in commands:
            output.say(f"  {command}", "cyan")
