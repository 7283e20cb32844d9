import json
import re

import pytest

from comitia import Budget, Debate, RunFailedError
from comitia.squad.estimate import call_range
from comitia.testing import HttpError
from tests.workflows.patterns.helpers import agents, finish, impose, in_every_condition, squad

NAMES = ["alpha", "bravo", "charlie"]
*debaters, judge = agents("alpha bravo charlie judge")
TWO_ROUNDS = squad(Debate(*debaters, judge=judge, rounds=2))


def answers_in(request):
    return list(json.loads(re.search(r'<input from="debate">\n(.*)\n</input>', request.text)[1]).values())


@in_every_condition
async def test_debaters_start_blind_then_rebut_and_the_judge_sees_no_names(comitia, model, condition):
    impose(comitia, condition)
    for number, name in enumerate(NAMES):
        model.script(name, f"Opening {number}", f"Final {number}")
    model.script("judge", "The ruling")
    result, steps = await finish(comitia, TWO_ROUNDS, input="THE-EVIDENCE")
    opening, rebuttal = model.requests_of("bravo")
    (ruling,) = model.requests_of("judge")
    assert "THE-EVIDENCE" in opening.text
    assert "Opening" not in opening.text
    assert "<previous_output>\nOpening 1" in rebuttal.text
    assert all(f"<rival_answer>\nOpening {number}" in rebuttal.text for number in (0, 2))
    assert not any(name in json.dumps(ruling.body) for name in NAMES)
    assert "THE-EVIDENCE" in ruling.text
    assert answers_in(ruling) == [f"Final {NAMES.index(name)}" for name in steps["debate"].details["order"]]
    assert (result.output, result.usage.calls) == ("The ruling", call_range(TWO_ROUNDS)[0])


async def test_the_order_differs_between_runs_and_is_kept_by_a_resume(comitia, model):
    crowd = squad(Debate(*agents("a b c d e f g h"), judge=judge))
    model.always("*", lambda request: f"From {request.agent}")
    model.script("judge", HttpError(400))
    async with comitia.serve(crowd) as client:
        failed = await client.start(crowd, "Go")
        with pytest.raises(RunFailedError):
            await failed.result()
        await (await client.resume(failed.run_id)).result()
        await client.run(crowd, "Go")
    first, resumed, other = map(answers_in, model.requests_of("judge"))
    assert first == resumed
    assert first != other
    assert model.counts["a"] == 2


async def test_a_debater_who_fails_drops_out_and_an_earlier_answer_stands(comitia, model):
    model.script("alpha", HttpError(400))
    model.script("bravo", "Opening B", HttpError(400))
    model.script("charlie", "Opening C", "Final C")
    model.script("judge", "The ruling")
    result, steps = await finish(comitia, TWO_ROUNDS)
    assert result.ok
    assert sorted(answers_in(model.requests_of("judge")[0])) == ["Final C", "Opening B"]
    assert steps["debate"].details["dropped_out"] == ["alpha", "bravo"]


async def test_with_no_answer_there_is_nothing_to_judge(comitia, model):
    model.always("*", HttpError(400))
    with pytest.raises(RunFailedError, match="ModelRejected"):
        await finish(comitia, TWO_ROUNDS)
    assert not model.requests_of("judge")


async def test_the_budget_is_not_mistaken_for_a_debater_dropping_out(comitia, model):
    model.always("*", "An answer")
    result, _ = await finish(comitia, TWO_ROUNDS, budget=Budget(calls=4))
    assert (result.stop_reason, result.usage.calls) == ("budget_exceeded", 4)
