"""Judges a life by what its witnesses wrote down. Nothing here imports Comitia.

A check is a function from the `Evidence` to sentences, each of which says how a promise was broken.
"""

from tests.scenarios.log import Breach
from tests.scenarios.oracle import (
    acts,
    chats,
    dry_runs,
    events,
    guards,
    limits,
    money,
    notices,
    people,
    refusals,
    runs,
)
from tests.scenarios.oracle.evidence import Evidence

CHECKS = {
    "no act without its approval": acts.unapproved_acts,
    "one approval, one act": acts.approvals_used_again,
    "no act is repeated unasked": acts.repeated_acts,
    "what was approved is what ran": acts.changed_acts,
    "nothing passes an unmet approval": refusals.unmet_approvals,
    "a person's no is final": refusals.ignored_refusals,
    "refused work is withheld": refusals.leaked_work,
    "only a fitting answer passes a question": people.unanswered_questions,
    "no question is asked twice": people.repeated_questions,
    "nothing passes an event that was not sent": events.unawaited_events,
    "a note reaches its agents, once": people.unheard_notes,
    "nothing starts in a pause": people.work_in_a_pause,
    "no call is paid for twice": money.repeated_calls,
    "the cap holds": money.passed_caps,
    "no tool acts in a dry run": dry_runs.dry_acts,
    "no real run builds on a dry one": dry_runs.leaks_from_dry_runs,
    "a dry run pays only for what is new, within its cap": dry_runs.dry_spending,
    "a dry run ends by itself, with its label": dry_runs.unsound_dry_runs,
    "the limit holds": limits.passed_limits,
    "only a limit on spending stops a run": limits.groundless_stops,
    "a message is stored and read once": chats.lost_or_doubled_messages,
    "a conversation's history stays": chats.rewritten_histories,
    "replies and streams are the model's": chats.untrue_replies,
    "what a guard removes is nowhere": guards.leaked_secrets,
    "a blocked reply goes no further": guards.passed_blocks,
    "people are told of failures, and never of subjects": notices.wrong_notices,
    "nothing acts after the end": runs.late_acts,
    "only one rival opens": runs.rivals_at_once,
    "every run ends": runs.unended_runs,
    "a failure has a cause": runs.unexplained_failures,
    "the record is true": runs.untrue_records,
}


def judge(life, log):
    evidence = Evidence(life, log)
    return [Breach(name, why) for name, check in CHECKS.items() for why in dict.fromkeys(check(evidence))]
