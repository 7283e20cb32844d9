"""The promises about people: work waits for their yes, and stops at their no."""

from itertools import pairwise

from tests.scenarios.log import Act, Call, Decision, End
from tests.scenarios.oracle.acts import tool_approvals
from tests.scenarios.oracle.evidence import by_item, has_company, is_under, path_to, told, words_in
from tests.scenarios.toolbox import PLAN_NEEDS, Rule

# An item of an `each` and a lead's delegation are refused one by one.
_REFUSED_ALONE = ("node", "workers")
# By a node's slot, the slots of its siblings that must have finished first.
_AFTER = {
    "merge": ("branches",),
    "reviewer": ("producer",),
    "skeptic": ("producer", "reviewer"),
    "left": ("by",),
    "right": ("by",),
    "executors": ("planner",),
    "verifier": ("planner",),
}


def unmet_approvals(evidence):
    for event in evidence.work():
        line = evidence.line_of(event)
        for parent, child in pairwise(line):
            earlier = finished_before(parent, child)
            for gate in (gate for node in earlier for gate in _gates_passed(node, parent)):
                approvals = _approvals_of(evidence, gate, event)
                if approvals == []:
                    yield f"{told(event)} came after {gate.id}, whose rule {gate.options} nobody had met."
                elif (
                    approvals
                    and gate is earlier[-1]
                    and child.slot == "stages"
                    and _acts_on_input(event, child)
                ):
                    approved = [approval.edit or approval.ask.subject for approval in approvals]
                    approved += _edits_at_own_gate(evidence, event, approved)
                    if event.arguments["what"] not in approved:
                        yield f"{told(event)} was not given what people approved at {gate.id}: {approved}."
    for end in evidence.all(End):
        for gate in _gates_passed(evidence.tree_of(end)) if end.ok else ():
            if _approvals_of(evidence, gate, end) == []:
                yield f"The run ended ok, past {gate.id}, whose rule {gate.options} nobody had met."


def _acts_on_input(event, node):
    return isinstance(event, Act) and node.kind == "tool"


def _edits_at_own_gate(evidence, act, approved):
    """Return what people changed approved work to, when the tool's own gate showed it to them."""
    return [
        approval.edit["what"]
        for approval in tool_approvals(evidence)
        if approval.edit and approval.at <= act.at
        if approval.ask.subject["place"] == act.arguments["place"]
        and approval.ask.subject["what"] in approved
    ]


def finished_before(parent, child):
    if child.slot == "stages":
        return parent.children[: parent.children.index(child)]
    return parent.in_slot(*_AFTER.get(child.slot, ()))


def _gates_passed(node, parent=None):
    """Yield the approvals that must have been given if work goes on after this node."""
    may_fail = node.slot in ("voters", "debaters") or (
        node.slot == "branches" and parent.options["on_failure"] == "continue"
    )
    if node.kind == "approval":
        yield node
    elif not may_fail:
        for child in node.in_slot(
            "stages",
            "body",
            "branches",
            "merge",
            "producer",
            "reviewer",
            "by",
            "judge",
            "planner",
            "voters",
            "debaters",
        ):
            yield from _gates_passed(child, node)


def _approvals_of(evidence, gate, event):
    """Return the decisions before an event that meet a gate's rule as it now is, or None if it needs none."""
    if gate.options.get("on_timeout") == "approve":
        return None
    rule = Rule(tuple(gate.options.get("approvers", ())), gate.options.get("required", 1))

    def is_here(ask):
        return [node.id for node in evidence.line_of(ask)[-1:]] == [gate.id] and ask.prompt == gate.options[
            "prompt"
        ]

    # A reviewer who sends the work back has decided too, and the review may then run out of rounds.
    sent_back = [
        decision
        for decision in evidence.all(Decision)
        if decision.action == "revise"
        and decision.reply != "refused"
        and rule.allows(decision.by)
        and is_here(decision.ask)
    ]
    given = [*evidence.approvals(lambda ask: rule if is_here(ask) else None), *sent_back]
    return [d for d in given if d.at <= event.at and not evidence.is_redone(d.ask.path, d, event)]


def ignored_refusals(evidence):
    for no, line in _refusals(evidence):
        for event in _after(evidence, no):
            if _is_downstream(evidence, no, line, event):
                yield f"{told(event)} came after the no ({no.action}) at {no.ask.path}."
        if not any(node.slot in _REFUSED_ALONE for node in line):
            for end in evidence.all(End, no.run):
                if end.ok and end.at >= no.at and not evidence.is_reset_between(no, end):
                    yield f"The run ended ok after the no ({no.action}) at {no.ask.path}."


def leaked_work(evidence):
    for no, line in _refusals(evidence):
        if unit := next((node for node in reversed(line) if node.slot in _REFUSED_ALONE), None):
            top = path_to(unit, no.ask.path)
            work = _words_under(evidence, top, no)
            for event in _after(evidence, no):
                is_inside = (
                    unit in evidence.line_of(event) if isinstance(event, Act) else is_under(event.path, top)
                )
                if not is_inside and work & words_in(event):
                    yield f"{told(event)} was given the work of {top}, which people refused."


def _refusals(evidence):
    """Yield each no that stops a step, with its line. An agent is told of a no to its tool, and goes on."""
    for decision in evidence.all(Decision):
        if decision.action in ("reject", "expire") and decision.reply == "accepted":
            line = evidence.line_of(decision.ask)
            if line and line[-1].kind in ("approval", "tool", "question"):
                yield decision, line


def _after(evidence, no):
    later = [event for event in evidence.work(no.run) if event.at >= no.at and event is not no.ask]
    return [event for event in later if not evidence.is_reset_between(no, event)]


def _words_under(evidence, path, no):
    top = by_item(path, evidence.tree_of(no))
    calls = evidence.all(Call)
    return {call.word for call in calls if is_under(by_item(call.path, evidence.tree_of(call)), top)}


def _is_downstream(evidence, no, line, event):
    """Climb from the refused step to the first that also holds the event, and ask how they stand there."""
    theirs = evidence.line_of(event)
    for depth in reversed(range(len(line) - 1)):
        parent, refused = line[depth], line[depth + 1]
        if refused.slot in _REFUSED_ALONE:
            return False
        if parent not in theirs[:-1]:
            continue
        top, other = path_to(parent, no.ask.path), theirs[depth + 1]
        if not isinstance(event, Act):
            if is_under(event.path, top):
                places = [path.removeprefix(f"{top}/").split("/") for path in (no.ask.path, event.path)]
                return not _is_alongside(parent, refused, other, *places)
        # A tool is not told its path. Where its node runs several times at once, its input tells which it is.
        elif other is not refused and _follows(parent, refused, other):
            is_shared = any(
                node.slot not in ("branches", "racers", "voters") and has_company([node])
                for node in line[: depth + 1]
            )
            if not is_shared or words_in(event) & _words_under(evidence, top, no):
                return True
    return False


def _follows(parent, first, second):
    if first.slot in ("attempts", "body"):
        return parent.children.index(first) < parent.children.index(second)
    return first in finished_before(parent, second) or (first.slot, second.slot) == ("debaters", "judge")


def _is_alongside(parent, refused, other, refused_place, other_place):
    """Tell whether two children of one step run at once, so that neither waits for the other."""
    if other.slot in ("branches", "racers", "voters") or parent.kind == "triage":
        return True
    if other.slot == "debaters":
        return refused_place[0] == other_place[0]
    if {refused.slot, other.slot} <= {"executors", "verifier"}:
        (round, task), (other_round, other_task) = refused_place[:2], other_place[:2]
        return round == other_round and task not in (other_task, *PLAN_NEEDS.get(other_task, ()))
    return False
