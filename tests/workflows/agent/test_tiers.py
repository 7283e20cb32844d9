import pytest

from comitia import Agent, Orchestrator, Review, RunFailedError, Work, by_difficulty, load_squad, tier_policy
from comitia.squad.models import TIER_MODELS
from tests.workflows.patterns.helpers import agents, delegate, finish, impose, in_every_condition, squad

auto = Agent("auto", "Be auto.", tier="auto")
lead, editor = agents("lead editor")
TIER_OF = {model: tier for tier, model in TIER_MODELS.items()}


def tiers_used(model):
    return [TIER_OF[request.body["model"]] for request in model.requests_of("auto")]


@pytest.mark.parametrize(
    ("work", "tier"),
    [
        (Work("a", "Classify this ticket"), "fast"),
        (Work("a", "Classify this ticket", input="long " * 5000), "standard"),
        (Work("a", "Classify this ticket", role="verdict"), "standard"),
        (Work("a", "Listen to the customer and design a plan"), "standard"),
        (Work("a", "Write a post that will improve sales"), "standard"),
        (Work("a", "Summarise our liability"), "premium"),
        (Work("a", "Write a post", rejections=7), "premium"),
    ],
)
def test_the_default_policy(work, tier):
    assert by_difficulty(work)[0] == tier


@in_every_condition
async def test_each_rejection_raises_the_tier_and_the_step_says_why(comitia, model, condition):
    impose(comitia, condition)
    model.always("auto", "A draft")
    model.script("editor", *({"approved": verdict, "reason": "So."} for verdict in (False, False, True)))
    _, steps = await finish(comitia, squad(Review(auto, editor)), "Translate this line")
    assert tiers_used(model) == ["fast", "standard", "premium"]
    assert steps["review/2/auto"].details == {
        "tier": "standard",
        "tier_reason": "simple work: a short task to translate, raised after 1 rejected attempt",
        "model": TIER_MODELS["standard"],
    }


async def test_a_delegate_is_judged_by_its_own_task(comitia, model):
    model.script(
        "lead", delegate(("auto", "List the dates")), delegate(("auto", "Assess the breach")), "Done"
    )
    model.always("auto", "Fine")
    await finish(comitia, squad(Orchestrator(lead, auto)))
    assert tiers_used(model) == ["fast", "premium"]


async def test_a_policy_in_tools_py_comes_before_the_workers(comitia, model, tmp_path):
    (tmp_path / "own.yaml").write_text(
        "name: own\nagents: {auto: {instructions: Go., tier: auto}}\nflow: auto"
    )
    (tmp_path / "tools.py").write_text(
        "from comitia import tier_policy\n"
        "@tier_policy\n"
        "def by_plan(work):\n"
        "    return work.context['plan'], 'what the customer pays for'\n"
    )

    @tier_policy
    async def frugal(work):
        return "fast", "always"

    own, plain = load_squad(tmp_path / "own.yaml"), squad(auto)
    model.always("auto", "Fine")
    async with comitia.serve(own, plain, tools=[frugal]) as client:
        await client.run(own, "Go", context={"plan": "premium"})
        await client.run(plain, "Go")
        with pytest.raises(
            RunFailedError, match=r"by_plan returned .*gold.* one of: fast, standard, premium"
        ):
            await client.run(own, "Go", context={"plan": "gold"})
        with pytest.raises(RunFailedError, match="by_plan raised KeyError"):
            await client.run(own, "Go")
    assert tiers_used(model) == ["premium", "fast"]
