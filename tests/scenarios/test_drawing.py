"""What is drawn, and how a failing life is made smaller."""

from comitia import Squad
from tests.scenarios.lives import EDITS, INTERVENTIONS, MISHAPS, draw_life
from tests.scenarios.log import Breach
from tests.scenarios.nodes import squad_data
from tests.scenarios.player import Story
from tests.scenarios.shrinking import shrink
from tests.scenarios.tools import Tools


def test_a_seed_always_draws_the_same_life_and_its_squads_are_sound():
    for seed in range(100):
        life = draw_life(seed)
        assert life == draw_life(seed)
        data = squad_data("life", life.tree_in(len(life.chapters) - 1), life.budget)
        squad = Squad(**data, tools=Tools(life.tree, []).declared())
        assert set(squad.agents) == {node.id for node in life.tree.walk() if node.kind == "agent"}


def test_every_kind_stands_in_every_role_and_every_mishap_and_edit_is_drawn():
    lives = [draw_life(seed) for seed in range(6000)]
    placed = {(node.slot, node.kind) for life in lives for node in life.tree.walk()}
    roles = "reviewer voters judge debaters workers executors planner node by left".split()  # noqa: SIM905
    kinds = [
        "agent",
        "tool",
        "approval",
        "question",
        "flow",
        "pipeline",
        "parallel",
        "review",
        "route",
        "debate",
        "orchestrator",
    ]
    assert {(role, kind) for role in roles for kind in kinds} <= placed
    chapters = [chapter for life in lives for chapter in life.chapters]
    assert {mishap.kind for chapter in chapters for mishap in chapter.mishaps} == {*MISHAPS, *INTERVENTIONS}
    edits = {edit.kind for chapter in chapters for edit in chapter.edits}
    assert len(edits) == len({edit for listed in EDITS.values() for edit in listed})


async def test_shrinking_keeps_only_what_the_breach_needs():
    async def breaks_with_an_approval(life):
        has_one = any(node.kind == "approval" for node in life.tree.walk())
        return Story(life, [], [Breach("a check", "It has an approval.")] if has_one else [])

    life = next(
        life for life in map(draw_life, range(99)) if len(life.chapters) > 1 and "approval" in str(life.tree)
    )
    smallest = (await shrink(await breaks_with_an_approval(life), breaks_with_an_approval)).life
    assert smallest.tree.kind == "approval"
    assert len(smallest.chapters) == 1
