import threading
from collections import Counter

import pytest

from comitia import Parallel, Pipeline, Review, RunFailedError, Vote
from comitia.testing import HttpError, Reply
from comitia.workflows.patterns.vote import count
from tests.helpers import NO, YES, agents, ballot, finish, squad


async def test_branches_start_blind_and_a_merge_sees_them_all(comitia, model):
    for name in ("a", "b", "editor"):
        model.always(name, f"From {name}")
    a, b, editor = agents("a b editor")
    result, _ = await finish(comitia, squad(Parallel(a, b, a, merge=editor)))
    assert result.output == "From editor"
    assert '{"a":"From a","b":"From b","a#2":"From a"}' in model.requests_of("editor")[0].last
    assert not any("From" in request.text for request in model.requests[:3])


async def test_a_failed_branch_cancels_a_slow_one(comitia, model):
    never = threading.Event()
    model.script("slow", Reply("Late", hold=never))
    model.script("broken", lambda request: (model.wait_for("slow"), HttpError(400))[1])
    slow, after, broken = agents("slow after broken")
    flow = squad(Parallel(Pipeline(slow, after), broken))
    async with comitia.serve(flow) as client:
        run = await client.start(flow, "Go")
        with pytest.raises(RunFailedError, match="parallel/broken"):
            await run.result()
        report = await run.report()
    never.set()
    statuses = {step.name: step.status for step in report.steps}
    assert statuses == {
        "parallel": "failed",
        "pipeline": "cancelled",
        "slow": "cancelled",
        "broken": "failed",
    }
    assert {entry.state for entry in report.calls} == {"failed"}
    assert model.requests_of("after") == []


async def test_with_continue_a_pipeline_goes_on_and_says_partial(comitia, model):
    model.script("broken", HttpError(400))
    model.always("*", "Text")
    good, broken, last = agents("good broken last")
    result, _ = await finish(comitia, squad(Pipeline(Parallel(good, broken, on_failure="continue"), last)))
    assert (result.ok, result.stop_reason) == (True, "partial")
    assert '{"good":"Text","broken":null}' in model.requests_of("last")[0].last


async def test_the_reviewer_and_the_skeptic_must_both_accept(comitia, model):
    model.script("writer", "One", "Two", "Three")
    model.script("editor", NO, YES, YES)
    model.script("doubter", {"approved": False, "reason": "Unproven."}, YES)
    writer, editor, doubter = agents("writer editor doubter")
    result, _ = await finish(comitia, squad(Review(writer, editor, skeptic=doubter)), input="The source")
    model.verify()
    assert (result.output, result.unverified) == ("Three", False)
    assert all(words in model.requests_of("writer")[2].last for words in ("Two", "Unproven."))
    assert "The source" in model.requests_of("editor")[0].last


@pytest.mark.parametrize("on_limit", ["stop", "continue"])
async def test_a_review_that_runs_out_of_rounds(comitia, model, on_limit):
    model.script("writer", "One", "Two")
    model.always("editor", NO)
    model.always("last", "Final")
    writer, editor, last = agents("writer editor last")
    result, _ = await finish(
        comitia, squad(Pipeline(Review(writer, editor, max_rounds=2, on_limit=on_limit), last))
    )
    assert result.unverified
    if on_limit == "stop":
        assert (result.ok, result.stop_reason, result.output) == (False, "max_rounds", "Two")
    else:
        assert (result.ok, result.output) == (True, "Final")
        assert "(unverified)" in model.requests_of("last")[0].last


async def test_yes_no_and_a_failure_is_a_tie(comitia, model):
    model.script("a", ballot("yes"))
    model.script("b", ballot("no"))
    model.script("c", HttpError(400))
    result, report = await finish(comitia, squad(Vote(*agents("a b c"))))
    assert (result.ok, result.stop_reason) == (False, "tie")
    assert report.steps[0].details == {"tally": {"yes": 1, "no": 1}, "abstained": ["c"]}


@pytest.mark.parametrize(
    ("options", "votes", "expected"),
    [
        ({}, "yes yes no", ("yes", "done")),
        ({}, "yes", (None, "no_quorum")),
        ({"quorum": 1}, "yes", ("yes", "done")),
        ({"rule": "unanimous"}, "yes yes no", (None, "tie")),
        ({"rule": "unanimous"}, "no no no", ("no", "done")),
        ({"rule": "any", "flag": "no"}, "yes yes no", ("no", "done")),
        ({"rule": "any", "flag": "no"}, "no", ("no", "done")),
        ({"rule": "any", "flag": "no"}, "yes", (None, "no_quorum")),
        ({"rule": "any", "flag": "no"}, "yes yes yes", ("yes", "done")),
    ],
)
def test_votes_are_counted_by_their_rule(options, votes, expected):
    assert count(Vote("a", "b", "c", **options), Counter(votes.split())) == expected


async def test_a_vote_and_a_panel_can_stand_as_reviewers(comitia, model):
    model.script("writer", "One", "Two", "Three")
    for name, choices in {"a": "no yes yes", "b": "no yes yes", "c": "yes no no"}.items():
        model.script(name, *map(ballot, choices.split()))
    model.script("x", YES, YES)
    model.script("y", NO, YES)
    flow = Review(*agents("writer"), Vote(*agents("a b c")), skeptic=Parallel(*agents("x y")))
    result, _ = await finish(comitia, squad(flow))
    model.verify()
    assert result.output == "Three"
