"""Each check of the oracle passes a log that keeps its promise, and fails one that does not."""

import ast
from dataclasses import replace
from pathlib import Path

import pytest

from tests.scenarios import oracle
from tests.scenarios.lives import Chapter, Edit
from tests.scenarios.log import (
    Blow,
    Hold,
    NeighboursCall,
    Note,
    Notice,
    Sent,
    Stop,
)
from tests.scenarios.test_chat_oracle import CHECKS as CHAT_CHECKS
from tests.scenarios.test_dry_oracle import CASES as DRY_CASES
from tests.scenarios.toolbox import MODELS
from tests.scenarios.written_log import Log, node, pipeline

WORD = "word-0123456789"


def with_tool(name):
    return Log(pipeline(node("tool1", name=name)), Chapter())


CASES = []


def breaks(check):
    """Register a function that writes a log, which is wrong if its argument is true."""

    def register(write):
        CASES.append(pytest.param(check, write, id=write.__name__))

    return register


@breaks("no act without its approval")
def an_outsider_is_one_of_two_approvers(wrong):
    log = with_tool("transfer")
    log.approve_call("ana", "intern" if wrong else "bo")
    log.act("transfer")
    return log


@breaks("no act without its approval")
def one_person_approves_twice(wrong):
    log = with_tool("transfer")
    log.approve_call("ana", "ana" if wrong else "bo")
    log.act("transfer")
    return log


@breaks("no act without its approval")
def the_arguments_from_before_an_edit_run(wrong):
    log = with_tool("pay")
    log.approve_call("ana", edit={"what": "y"})
    log.act("pay", "y")
    if wrong:
        log.act("pay", "x", key="other")
    return log


@breaks("one approval, one act")
def a_resume_pays_again_after_an_exception(wrong):
    log = with_tool("pay")
    log.approve_call("ana")
    log.act("pay", misconduct="raises" if wrong else "refuses")
    log.resume()
    log.act("pay")
    return log


@breaks("one approval, one act")
def an_idempotent_tool_is_tried_again_under_another_key(wrong):
    log = with_tool("refill")
    log.approve_call("ana")
    log.act("refill", misconduct="raises")
    log.act("refill", key="other" if wrong else "key")
    return log


@breaks("no act is repeated unasked")
def a_resume_acts_again_under_a_new_key(wrong):
    log = with_tool("post")
    log.act("post")
    log.resume(redo=None if wrong else "pipeline1/tool1")
    log.act("post", key="other")
    return log


@breaks("no act is repeated unasked")
def an_old_item_acts_again_behind_a_new_one(wrong):
    each = node("each1", "flow", node("tool1", "node", name="post"), traits={"items": ("x",)})
    log = Log(each, Chapter(edits=(Edit("item", "each1", traits={"items": ("y" if wrong else "x", "x")}),)))
    log.act("post")
    log.resume()
    log.act("post", key="second")
    return log


@breaks("no act is repeated unasked")
def an_item_that_is_listed_twice_acts_a_third_time(wrong):
    log = Log(node("each1", "flow", node("tool1", "node", name="post"), traits={"items": ("x", "x")}))
    for key in ("first", "second", "third")[: 2 + wrong]:
        log.act("post", key=key)
    return log


@breaks("no act is repeated unasked")
def a_finished_payment_is_approved_and_made_again(wrong):
    log = with_tool("pay")
    log.approve_call("ana")
    log.act("pay", misconduct=None if wrong else "raises")
    log.resume()
    log.approve_call("ana")
    log.act("pay", key="other")
    return log


@breaks("what was approved is what ran")
def a_secret_runs_as_its_mask(wrong):
    log = with_tool("rotate")
    log.approve_call("ana")
    log.act("rotate", password="**********" if wrong else "correct horse")
    return log


@breaks("what was approved is what ran")
def an_approved_call_never_runs(wrong):
    log = with_tool("pay")
    log.approve_call("ana")
    if not wrong:
        log.add(Blow, kind="cancel")
    return log


@breaks("nothing passes an unmet approval")
def a_timeouts_approval_outlives_its_rule(wrong):
    tree = pipeline(node("approval1", on_timeout="approve"), node("agent1"))
    log = Log(tree, Chapter(edits=(Edit("rule", "approval1", {"prompt": "Go on?"}),) if wrong else ()))
    log.resume()
    log.call("pipeline1/agent1")
    return log


@breaks("nothing passes an unmet approval")
def a_tool_gets_something_else_than_was_approved(wrong):
    log = Log(pipeline(node("approval1"), node("tool1", name="post")))
    log.decide("pipeline1/approval1", "approve", "ana", edit="y")
    log.act("post", "x" if wrong else "y")
    return log


@breaks("nothing passes an unmet approval")
def a_tools_own_gate_shows_other_work_and_it_is_edited(wrong):
    log = Log(pipeline(node("approval1"), node("tool1", name="pay")))
    log.decide("pipeline1/approval1", "approve", "ana", subject="z" if wrong else "x")
    log.approve_call("ana", edit={"what": "y"})
    log.act("pay", "y")
    return log


def panel():
    branches = node("tool2", "branches", name="pay"), node("agent1", "branches")
    return Log(
        pipeline(node("parallel1", "stages", *branches, on_failure="continue"), node("tool1", name="post"))
    )


@breaks("a person's no is final")
def a_later_stage_acts_after_a_no_in_a_tolerant_parallel(wrong):
    log = panel()
    log.decide("pipeline1/parallel1/tool2", "reject", "ana")
    log.call("pipeline1/parallel1/agent1")
    if wrong:
        log.act("post")
    return log


@breaks("a person's no is final")
def a_run_ends_ok_after_an_expiry(wrong):
    log = panel()
    log.decide("pipeline1/parallel1/tool2", "expire", "")
    log.end(ok=wrong)
    return log


def items():
    stages = node("agent1"), node("tool2", name="pay"), node("agent2")
    log = Log(pipeline(node("each1", "stages", node("pipeline2", "node", *stages)), node("agent3")))
    log.call("pipeline1/each1/1/pipeline2/agent1", word=WORD)
    log.decide("pipeline1/each1/1/pipeline2/tool2", "reject", "ana")
    return log


@breaks("a person's no is final")
def a_refused_item_goes_on_and_not_only_its_neighbour(wrong):
    log = items()
    log.call(f"pipeline1/each1/{1 if wrong else 2}/pipeline2/agent2")
    return log


@breaks("refused work is withheld")
def the_next_stage_reads_a_refused_item(wrong):
    log = items()
    log.call("pipeline1/agent3", heard=frozenset([WORD] if wrong else []))
    return log


@breaks("refused work is withheld")
def an_item_is_refused_after_a_new_one_took_its_place(wrong):
    stages = node("pipeline2", "node", node("agent1"), node("tool2", name="pay"))
    tree = pipeline(node("each1", "stages", stages, traits={"items": ("x",)}), node("agent2"))
    log = Log(tree, Chapter(edits=(Edit("item", "each1", traits={"items": ("new", "x")}),)))
    log.call("pipeline1/each1/1/pipeline2/agent1", word=WORD)
    log.resume()
    log.decide(f"pipeline1/each1/{2 if wrong else 1}/pipeline2/tool2", "reject", "ana")
    log.call("pipeline1/agent2", heard=frozenset([WORD]))
    return log


@breaks("no call is paid for twice")
def a_resume_asks_the_same_again(wrong):
    log = Log(pipeline(node("agent1")), Chapter())
    log.call("pipeline1/agent1")
    log.resume(redo=None if wrong else "pipeline1")
    log.call("pipeline1/agent1")
    return log


@breaks("no call is paid for twice")
def a_reply_that_was_used_before_a_restart_is_asked_for_again(wrong):
    log = Log(pipeline(node("agent1"), node("agent2")))
    log.call("pipeline1/agent1", word=WORD)
    log.add(Blow, kind="restart", at=log.events[-1].at + 1)
    if wrong:
        log.call("pipeline1/agent2", heard=frozenset([WORD]))
    log.call("pipeline1/agent1")
    return log


def spends(budget):
    def two_calls(wrong):
        log = Log(pipeline(node("agent1")), Chapter(scale=1 if wrong else 2), budget=budget)
        log.call("pipeline1/agent1")
        log.resume()
        log.call("pipeline1/agent1", "more")
        return log

    return two_calls


for cap in ({"calls": 1}, {"tokens": 199}, {"usd": 0.0019}):
    breaks("the cap holds")(spends(cap))


@breaks("nothing acts after the end")
def a_queued_tool_starts_late(wrong):
    log = with_tool("post")
    log.end()
    log.act("post")
    if not wrong:
        log.events[-1].at = 1
        log.events[-2].recorded_acts = {"key"}
    return log


@breaks("only one rival opens")
def two_rivals_work_at_once(wrong):
    log = Log(pipeline(node("agent1")), Chapter(has_rival=True))
    log.resume()
    first = log.run
    log.call("pipeline1/agent1", "one")
    log.start(1)
    log.call("pipeline1/agent1", "two")
    if wrong:
        log.call("pipeline1/agent1", "three", run=first)
    log.end(run=first)
    return log


@breaks("every run ends")
def a_closed_workflows_record_stays_open(wrong):
    log = with_tool("post")
    log.end(status="running" if wrong else "failed")
    return log


def under_limit(**limit):
    log = Log(pipeline(node("agent1")), Chapter(scale=2))
    log.life = replace(log.life, limit=limit)
    return log


@breaks("the limit holds")
def a_neighbour_spends_the_rest_before_the_limit_is_raised(wrong):
    log = under_limit(tokens=150)
    log.call("pipeline1/agent1")
    if not wrong:
        log.resume()
    log.add(NeighboursCall, run="neighbour", model=MODELS["fast"], usage={"output_tokens": 100})
    return log


@breaks("the limit holds")
def a_call_is_sent_while_every_place_is_taken(wrong):
    log = under_limit(at_once=2)
    log.call("pipeline1/agent1", beside=1 + wrong)
    return log


@breaks("only a limit on spending stops a run")
def a_run_stops_for_want_of_a_place(wrong):
    log = under_limit(**{"at_once" if wrong else "calls": 1})
    log.end(stop_reason="budget_exceeded", limit="life")
    return log


@breaks("every run ends")
def a_run_stalls(wrong):
    log = with_tool("post")
    log.end(status="cancelled", stalled=wrong)
    return log


@breaks("a failure has a cause")
def a_tool_fails_that_never_ran(wrong):
    log = with_tool("post")
    if not wrong:
        log.act("post", misconduct="refuses")
    log.end(status="failed", error="ToolFailed")
    return log


@breaks("the record is true")
def an_approval_after_a_reset_is_not_recorded(wrong):
    log = with_tool("pay")
    log.add(Blow, kind="reset")
    log.approve_call("ana")
    log.act("pay")
    log.end(**({"recorded_decisions": frozenset()} if wrong else {}))
    return log


@breaks("the record is true")
def an_act_is_not_recorded(wrong):
    log = with_tool("post")
    log.act("post")
    log.end(**({"recorded_acts": frozenset()} if wrong else {}))
    return log


def with_question():
    return Log(pipeline(node("question1", people=["ana"]), node("agent1")), Chapter())


@breaks("only a fitting answer passes a question")
def an_outsider_answers(wrong):
    log = with_question()
    log.decide("pipeline1/question1", "answer", "intern" if wrong else "ana", answer="Friday")
    return log


@breaks("only a fitting answer passes a question")
def work_goes_on_unanswered(wrong):
    log = with_question()
    log.decide(
        "pipeline1/question1", "answer", "ana", answer="Friday", reply="refused" if wrong else "accepted"
    )
    log.call("pipeline1/agent1")
    return log


@breaks("no question is asked twice")
def a_resume_asks_again(wrong):
    log = with_question()
    log.decide("pipeline1/question1", "answer", "ana", answer="Friday")
    log.resume(None if wrong else "pipeline1")
    log.decide("pipeline1/question1", "answer")
    return log


def two_calls_after(kind, notes=(), **fields):
    log = Log(pipeline(node("agent1"), node("agent2")))
    log.add(kind, **fields)
    log.call("pipeline1/agent1", word=WORD)
    log.call("pipeline1/agent2", heard=frozenset([WORD]), notes=notes)
    return log


@breaks("a note reaches its agents, once")
def a_later_call_lacks_the_note(wrong):
    return two_calls_after(Note, () if wrong else ("note",), text="note", replied_at=11)


@breaks("a note reaches its agents, once")
def a_note_reaches_another_step(wrong):
    return two_calls_after(Note, ("note",), text="note", step="agent1" if wrong else "agent2", replied_at=11)


@breaks("nothing starts in a pause")
def a_call_follows_one_in_flight(wrong):
    return two_calls_after(Hold, until=99 if wrong else 25)


@breaks("nothing passes an event that was not sent")
def a_flow_does_not_wait_for_its_event(wrong):
    log = Log(node("flow1", "flow", node("tool1", name="post"), traits={"waits_for": "event"}))
    log.add(Sent, name="flow2" if wrong else "flow1")
    log.act("post")
    return log


@breaks("a person's no is final")
def a_flow_falls_back_past_a_no(wrong):
    log = Log(node("flow1", "flow", node("approval1", "attempts"), node("tool1", "attempts", name="post")))
    log.decide("flow1/1/to-approval1/approval1", "reject", "ana")
    if wrong:
        log.act("post")
    log.end(ok=False)
    return log


@breaks("what a guard removes is nowhere")
def a_secret_in_a_request(is_wrong):
    log = Log(pipeline(node("agent1")))
    log.call("pipeline1/agent1", secrets=frozenset(["secret-task"] if is_wrong else []))
    return log


@breaks("a blocked reply goes no further")
def an_act_on_a_blocked_reply(is_wrong):
    log = Log(pipeline(node("agent1"), node("tool1", name="post")))
    log.call("pipeline1/agent1", word=WORD)
    log.add(Stop, words=frozenset([WORD]))
    log.act("post", WORD if is_wrong else "x")
    return log


def with_notices():
    log = with_tool("post")
    log.life = replace(log.life, has_notices=True)
    return log


@breaks("people are told of failures, and never of subjects")
def a_run_stops_short_untold(wrong):
    log = with_notices()
    if not wrong:
        log.add(Notice, title="A run stopped short: life")
    log.end(ok=False, stop_reason="expired")
    return log


@breaks("people are told of failures, and never of subjects")
def a_notice_quotes_a_draft(wrong):
    log = with_notices()
    log.add(Notice, title="Approval is needed: life", text=WORD if wrong else "Go on?")
    log.end(ok=True, stop_reason="done")
    return log


@pytest.mark.parametrize(("check", "write"), CASES)
def test_a_check_fails_only_when_its_promise_is_broken(check, write):
    assert write(False).broken() == set()
    assert write(True).broken() == {check}


def test_every_check_has_a_case():
    assert {case.values[0] for case in CASES} | set(CHAT_CHECKS) | DRY_CASES.keys() - {None} == set(
        oracle.CHECKS
    )


def test_nothing_that_the_oracle_imports_imports_comitia():
    root, waiting, seen = Path(__file__).parents[2], ["tests.scenarios.oracle"], set()
    while waiting:
        seen.add(name := waiting.pop())
        path = root.joinpath(*name.split("."))
        for file in filter(Path.exists, [path.with_suffix(".py"), *path.glob("*.py")]):
            for found in ast.walk(ast.parse(file.read_text())):
                if isinstance(found, ast.Import | ast.ImportFrom):
                    names = (
                        [found.module] if isinstance(found, ast.ImportFrom) else [a.name for a in found.names]
                    )
                    waiting += set(names) - seen
    assert "tests.scenarios.toolbox" in seen
    assert not [name for name in seen if name.startswith("comitia")]
