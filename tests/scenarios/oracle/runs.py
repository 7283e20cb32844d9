"""The promises about runs: one at a time, each with an end, and a record that tells what happened."""

from itertools import combinations

from tests.scenarios.log import Act, Call, Decision, End, Stop
from tests.scenarios.oracle.evidence import told

# Temporal ends a terminated run without its worker, which may just have begun a tool.
_TERMINATION_SECONDS = 2


def late_acts(evidence):
    for end in evidence.all(End):
        slack = _TERMINATION_SECONDS if evidence.blows(end.run, "terminate") else 0
        for act in evidence.all(Act, end.run):
            if act.at > end.at + slack and not evidence.is_reset_between(end, act):
                yield f"{told(act)} ran {act.at - end.at:.1f} s after its run had ended."


def rivals_at_once(evidence):
    for one, other in combinations(evidence.starts.values(), 2):
        if one.chapter == other.chapter:
            first, second = evidence.work(one.run), evidence.work(other.run)
            if first and second and first[0].at < second[-1].at and second[0].at < first[-1].at:
                yield f"Both rivals of start {one.chapter + 1} worked at once."


def unended_runs(evidence):
    for run, start in evidence.starts.items():
        end = evidence.last_end(run)
        if end is None or (end.opened and end.status not in ("completed", "failed", "cancelled")):
            yield f"The run of start {start.chapter + 1} is open for ever."
        elif end.stalled:
            yield f"The run of start {start.chapter + 1} stalled, and had to be closed. {end.stuck_at}"


def unexplained_failures(evidence):
    for end in evidence.all(End):
        if end.opened and end.error and end.error not in _rightful_errors(evidence, end):
            yield f"Nothing that was drawn explains {end.error}: {end.message}"
        if not end.opened and not evidence.blows(end.run) and not _has_open_rival(evidence, end):
            yield f"Start {evidence.chapter_of(end) + 1} was refused: {end.message}"


def _has_open_rival(evidence, end):
    return any(
        other.opened and evidence.chapter_of(other) == evidence.chapter_of(end) for other in evidence.all(End)
    )


def _rightful_errors(evidence, end):
    # A flow is told again of a fault that it went on from in an earlier run.
    has_flow = any(node.kind == "flow" for node in evidence.life.tree.walk())
    faults = {call.fault for call in evidence.all(Call, None if has_flow else end.run)} - {None}
    misconduct = {act.misconduct for act in evidence.all(Act)} - {None}
    is_struck = any(evidence.blows(run) for run in evidence.starts)
    causes = {
        "ModelRejected": "400" in faults,
        "ModelUnavailable": faults - {"400"} - ({"429", "529"} if evidence.life.temper.outage else set()),
        "GuardFailed": any(stop.has_failed for stop in evidence.all(Stop, end.run)),
        "ToolFailed": misconduct,
        "OutcomeUnknown": misconduct or is_struck,
        "Terminated": evidence.blows(end.run, "terminate", "reset"),
        # A reset may be refused, under any name but that of a bug.
        end.error if evidence.blows(end.run, "reset") and end.error != "InternalError" else "": True,
    }
    return {error for error, cause in causes.items() if cause}


def untrue_records(evidence):
    for run in evidence.starts:
        if (end := evidence.last_end(run)) is None:
            continue
        for decision in evidence.all(Decision, run):
            is_sent = decision.reply == "accepted" and decision.action != "expire"
            if is_sent and (decision.ask.gate, decision.by, decision.action) not in end.recorded_decisions:
                yield f"The record lacks {decision.by}'s '{decision.action}' at {decision.ask.path}."
        for act in evidence.all(Act, run):
            if act.at <= end.at and act.key not in end.recorded_acts:
                yield f"The record lacks that {told(act)} ran."
