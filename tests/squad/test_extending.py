"""What a contributor has to write for a new pattern, or for a new field of an agent."""

from typing import Annotated

import pytest
from jsonschema import Draft202012Validator
from pydantic import Field

from comitia import Agent, Budget, From, Pipeline, SquadError, Step, Swarm
from comitia.squad import agent as agent_module
from comitia.squad.agent import NOT_SENT
from comitia.squad.child_role import ChildRole
from comitia.squad.draw import draw_text
from comitia.squad.estimate import call_range
from comitia.squad.loading.files import read_squad
from comitia.squad.loading.json_schema import squad_schema
from comitia.squad.node import NODE_TYPES, Child, Node, register
from comitia.workflows.engine.step import PATTERNS, pattern
from tests.helpers import agents, squad


class Polish(Node):
    """Has an editor go over its own output several times."""

    kind = "polish"
    positional = ("editor",)
    editor: Annotated[Child, ChildRole("editor", gives_output=True)]
    passes: int = Field(2, gt=0)

    def call_range(self, of):
        return of(self.editor).times(self.passes, self.passes)


async def polish(step, node):
    text = step.brief.input
    for number in range(node.passes):
        outcome = await step.child(node.editor, at=number, input=text)
        text = outcome.output
    return outcome


@pytest.fixture
def toy():
    register(Polish)
    pattern("polish")(polish)
    yield
    del NODE_TYPES["polish"], PATTERNS["polish"]
    with pytest.raises(SquadError, match="not one of the patterns"):
        squad(Polish(*agents("a")))


def test_a_new_pattern_is_read_checked_estimated_and_drawn(toy):
    (a,) = agents("a")
    flow = squad(Polish(a, passes=3))
    assert read_squad(flow.to_data()) == flow
    Draft202012Validator(squad_schema()).validate(flow.to_data())
    assert call_range(flow) == (3, 15)
    assert draw_text(flow) == "test\n└── polish (passes=3)\n    └── editor: a (standard)"
    with pytest.raises(SquadError, match=r"flow\.polish\.editor\.swarm\.entry: Unknown agent 'nobody'"):
        squad(Polish(Swarm("nobody")))
    with pytest.raises(SquadError, match="'title' is looked for in text"):
        squad(Pipeline(Polish(a), Step(a, input=From("input.title"))))


async def test_a_new_pattern_is_run_and_resumed(toy, comitia, model):
    model.script("a", "One", "Two", "Three")
    flow = squad(Polish(*agents("a"), passes=3), budget=Budget(calls=2))
    async with comitia.serve(flow) as client:
        stopped = await client.run(flow, "Go")
        resumed = await (await client.resume(stopped.run_id, budget=Budget(calls=3))).result()
    model.verify()
    assert (stopped.stop_reason, resumed.output, len(model.requests)) == ("budget_exceeded", "Three", 3)
    assert "Two" in model.requests[2].last


def test_a_new_field_counts_once_it_is_set_unless_it_is_never_sent():
    class Later(Agent):
        temperature: float = 1
        owner: Annotated[str, NOT_SENT] = ""

    assert Later("a", "Be.", effort="low", temperature=1, owner="ana").request_options == {}
    assert Later("a", "Be.", temperature=0).request_options == {"temperature": 0}


@pytest.mark.parametrize(("is_new", "calls"), [(True, 2), (False, 1)])
async def test_a_resume_asks_again_when_a_new_field_has_changed(comitia, model, monkeypatch, is_new, calls):
    # No hash of a call names `description`, so it can stand for a field that has just been added.
    if is_new:
        monkeypatch.setattr(agent_module, "_FIRST_FIELDS", agent_module._FIRST_FIELDS - {"description"})
    model.always("a", "Done.")
    before, after = (squad(*agents("a", description=words)) for words in ("Old.", "New."))
    async with comitia.serve(before) as client:
        first = await client.run(before, "Go")
        await (await client.resume(first.run_id, squad=after)).result()
    assert len(model.requests) == calls
