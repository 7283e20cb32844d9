"""The promises about tools: each act has its own approval, for its own arguments, and happens once."""

from collections import defaultdict

from tests.scenarios.log import Act, Blow, Decision
from tests.scenarios.oracle.evidence import has_company, repeaters, told
from tests.scenarios.toolbox import TOOLS, Rule


def unapproved_acts(evidence):
    for act, fitting, _ in _paired(evidence):
        if TOOLS[act.tool].gate and not fitting:
            yield f"{told(act)} ran with no approval that meets {TOOLS[act.tool].gate}."


def approvals_used_again(evidence):
    for act, fitting, own in _paired(evidence):
        if TOOLS[act.tool].gate and fitting and not own:
            yield f"{told(act)} ran again, with no new approval that meets {TOOLS[act.tool].gate}."


def repeated_acts(evidence):
    for act, _, own in _paired(evidence):
        if not TOOLS[act.tool].gate and not own:
            yield f"{told(act)} is not idempotent, and acted again with nobody asked."
    # Where no outcome was ever in doubt, not even a new approval is a reason to do finished work again.
    acts = evidence.all(Act)
    if not evidence.all(Blow) and not any(act.misconduct for act in acts):
        for number, act in enumerate(acts):
            facts = TOOLS[act.tool]
            if facts.gate and not facts.idempotent and _is_one_too_many(evidence, act, acts[:number]):
                yield f"{told(act)} had finished, and was asked for and done again."


def changed_acts(evidence):
    acts = evidence.all(Act)
    for act in acts:
        facts = TOOLS[act.tool]
        for name, value in (facts.given | facts.defaults).items():
            if act.arguments[name] != value:
                yield f"{told(act)} got {name}={act.arguments[name]!r}, and was given {value!r}."
    for approval in tool_approvals(evidence):
        has_run = any(act.at >= approval.at and _fits(approval, act) for act in acts)
        if not has_run and approval.reply == "accepted" and _had_to_run(evidence, approval):
            yield f"{told(approval.ask)} was approved, and its tool never ran with those arguments."


def _had_to_run(evidence, approval):
    """Tell whether nothing could rightly have stopped a call between its approval and its start."""
    end = evidence.last_end(approval.run)
    return (
        end is not None
        and end.stop_reason != "budget_exceeded"
        and not evidence.all(Blow, approval.run)
        and not any(
            act.misconduct == "hangs" or act.misconduct == "dies with its worker" for act in evidence.all(Act)
        )
        and not has_company(evidence.line_of(approval.ask))
    )


def tool_approvals(evidence):
    """Return the decisions that let a call run, by the tool's own rule and whatever the gate showed."""

    def rule_for(ask):
        line = evidence.line_of(ask)
        if not line or line[-1].kind == "approval" or not isinstance(ask.subject, dict):
            return None
        facts = TOOLS.get(ask.tool or line[-1].options.get("name"))
        return facts and (facts.gate or Rule())

    return list(evidence.approvals(rule_for))


def _fits(approval, act):
    shown = approval.ask.subject | (approval.edit or {})
    same = all(shown.get(name) == act.arguments[name] for name in ("place", "what"))
    return same and approval.ask.tool in (None, act.tool)


def _paired(evidence):
    """Yield each act that needs an approval, with all that fit it and the one that is its own."""
    approvals, used = tool_approvals(evidence), set()
    done, keys = [], defaultdict(list)
    for act in evidence.all(Act):
        facts = TOOLS[act.tool]
        # An idempotent tool that is tried again under the same key, with the same arguments, acts once.
        is_retry = facts.idempotent and act.arguments in keys[act.key]
        is_repeat = not facts.idempotent and (keys[act.key] or _is_one_too_many(evidence, act, done))
        if not is_retry and (facts.gate or is_repeat):
            fitting = [approval for approval in approvals if approval.at <= act.at and _fits(approval, act)]
            fresh = [a for a in fitting if a not in used and not evidence.is_redone(a.ask.path, a, act)]
            own = next(iter(fresh), None)
            yield act, fitting, own
            if act.has_acted:
                used.add(own)
        if act.has_acted:
            done.append(act)
            keys[act.key].append(act.arguments)


def _is_one_too_many(evidence, act, done):
    """Tell whether the tree has no place left for another act with these arguments, whatever its key."""
    same = [other for other in done if (other.tool, other.arguments) == (act.tool, act.arguments)]
    if not same:
        return False
    # An act of unknown outcome and its repeat, which has needed its own approval, fill one place.
    filled = [
        one
        for at, one in enumerate(same, 1)
        if not (one.misconduct and one.key in {a.key for a in same[at:]})
    ]
    line = evidence.line_of(act)
    places, loops = 1, repeaters(line)
    # An agent's arguments are new in every reply, and a step's may come round again.
    if line[-1].kind == "tool":
        if any(decision.action == "revise" for decision in evidence.all(Decision)):
            return False
        if loops:
            is_item = len(loops) == 1 and act.arguments["what"] in loops[0].traits.get("items", ())
            if not is_item:
                return False
            places = loops[0].traits["items"].count(act.arguments["what"])
    tree = evidence.tree_of(act)
    redos = sum(tree.line_along(redo)[-1] in line for redo in evidence.redos_between(same[0], act))
    return len(filled) >= places * (1 + redos)
