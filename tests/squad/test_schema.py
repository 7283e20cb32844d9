import copy
import json
import random
import re
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from comitia.squad import patterns
from comitia.squad.agent import Agent
from comitia.squad.base import SquadError
from comitia.squad.draw import draw_text
from comitia.squad.estimate import call_range
from comitia.squad.loading.files import load_squad, read_squad
from comitia.squad.loading.json_schema import squad_schema
from comitia.squad.node import NODE_TYPES, Step
from comitia.squad.references import From
from comitia.squad.squad import Squad, Team

ROOT = Path(__file__).parents[2]
SCHEMA = squad_schema()
VALIDATOR = Draft202012Validator(SCHEMA)
AGENTS = [Agent(name, "Say: {yes} # 🙂\n", tier="fast") for name in ("no", "研究", "a: b", "007")]


def random_node(chance, depth):
    def child():
        return random_node(chance, depth - 1)

    def agent():
        return chance.choice(AGENTS)

    offered = {
        "id": f"n{chance.getrandbits(40)}",
        "when": From("context.go"),
        "input": {"a": [From("task"), 1]},
    }
    shared = {name: value for name, value in offered.items() if chance.random() < 0.2}
    leaves = [
        lambda: Step(agent(), **shared),
        lambda: patterns.Approval(timeout=chance.choice([None, "1h30m", 0.5]), **shared),
        lambda: patterns.Approval(From("task"), approvers=From("context.team"), required=2, **shared),
        lambda: patterns.Question(chance.choice(["Why?", From("task")]), **shared),
        lambda: patterns.Question("Which?", choices=["a", 2], people=["ana", From("context.who")], **shared),
        lambda: Step(Agent("asker", "Ask.", can_ask={"people": From("context.who"), "timeout": 60})),
        lambda: patterns.ToolStep("publish", chance.choice([None, {}, {"text": From("input")}]), **shared),
        lambda: patterns.Swarm(agent(), {agent(): [agent()]}, **shared),
        lambda: patterns.Triage(router=agent(), adapter=agent(), ad_hoc=patterns.Plan(agent(), agent())),
        lambda: patterns.Wait(**chance.choice([{"event": "paid", "timeout": "7d"}, {"for_": 2}]), **shared),
        lambda: patterns.FlowStep("tidy", **shared),
    ]
    branches = [
        lambda: patterns.Pipeline(child(), child(), **shared),
        lambda: patterns.Parallel(child(), merge=chance.choice([None, child()]), **shared),
        lambda: patterns.Review(child(), child(), max_rounds=chance.randint(4, 5), **shared),
        lambda: patterns.Vote(child(), choices=["yes", 2, True], **shared),
        lambda: patterns.Each(child(), **shared),
        lambda: patterns.Route(chance.choice([From("task"), agent()]), {1: child(), "b": child()}, **shared),
        lambda: patterns.Debate(child(), judge=child(), **shared),
        lambda: patterns.Orchestrator(agent(), child(), **shared),
        lambda: patterns.Plan(child(), child(), **shared),
        lambda: Team(f"t{chance.getrandbits(40)}", child()),
    ]
    return chance.choice(branches if depth else leaves)()


def test_random_squads_come_back_the_same_from_json_and_yaml(write):
    path, kinds = write(""), set()
    write(
        "from comitia import *\n@tool\ndef publish(text=''): ...\n@flow\nasync def tidy(run): ...", "tools.py"
    )
    for seed in range(80):
        flow = random_node(random.Random(seed), seed % 4)
        # A chat cannot stand wherever other nodes can.
        chat = patterns.Chat(AGENTS[seed % len(AGENTS)], idle_timeout="2h" if seed % 2 else None)
        squad = Squad(name="x", flow=flow if seed % 5 else patterns.Pipeline(chat, flow))
        data = json.loads(json.dumps(squad.to_data()))
        YAML(typ="safe", pure=True).dump(data, path)
        assert read_squad(data) == squad == load_squad(path), seed
        VALIDATOR.validate(data)
        least, most = call_range(squad)
        assert most is None or least <= most
        assert len(draw_text(squad).splitlines()) > len(list(squad.walk()))
        kinds |= {node.kind for node in squad.walk()}
    assert kinds == set(NODE_TYPES)


def containers(value):
    if isinstance(value, dict | list) and value:
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from containers(item)


def test_a_damaged_squad_is_read_or_refused_and_never_crashes():
    junk = [
        None,
        True,
        -1,
        1e300,
        10**400,
        "",
        "no",
        "\ud800",
        [],
        {},
        [[]],
        {"from": 1},
        {"plan": 1},
        {1: 2},
    ]
    refused = 0
    for seed in range(1000):
        chance = random.Random(seed)
        data = Squad(name="x", flow=random_node(chance, 2)).to_data()
        container = chance.choice(list(containers(data)))
        keys = [*container, "output", "role", "memory", "save"] if isinstance(container, dict) else [0]
        container[chance.choice(keys)] = copy.deepcopy(chance.choice(junk))
        try:
            squad = read_squad(data)
        except SquadError:
            refused += 1
        else:
            assert read_squad(squad.to_data()) == squad
    assert 500 < refused < 1000


def test_the_published_schema_is_current():
    published = json.loads((ROOT / "schema/squad.schema.json").read_text())
    assert published == SCHEMA, "Run: python -m comitia.squad.loading.json_schema > schema/squad.schema.json"


def test_the_schema_is_valid_and_described():
    Draft202012Validator.check_schema(SCHEMA)
    assert SCHEMA["$defs"]["Agent"]["properties"]["compact_at"]["description"].endswith("model's window.")


def test_the_reference_page_gives_one_squad_in_both_forms(write):
    page = (ROOT / "docs/squads.md").read_text(encoding="utf-8")
    file, python = (re.search(f"```{kind}\n(.*?)```", page, re.DOTALL)[1] for kind in ("yaml", "python"))
    names = {}
    exec(python, names)
    assert load_squad(write(file)) == names["squad"]
    assert draw_text(names["squad"]) in page
    fields = {
        field.alias or name
        for model in (Squad, Agent, *NODE_TYPES.values())
        for name, field in model.model_fields.items()
    }
    assert [field for field in fields if f"`{field}`" not in page] == []


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        ("flow: a\nagents: {a: {role: reviewer}}", True),
        ("flow: {team: a, id: b}", True),
        ("flow: {approval: }", True),
        ("flow: {vote: {voters: [a], choices: [1, true]}}", True),
        ("flow: {triage: {router: a, adapter: a, ad_hoc: {planner: a, executors: [a]}}}", True),
        ("agents: {}", False),
        ("flow: a\nagents: {a: {tier: fast}}", False),
        ("flow: a\nagents: {a: {instructions: A., tier: quick}}", False),
        ("flow: a\nbudget: {dollars: 1}", False),
        ("flow: {pipeline: []}", False),
        ("flow: {pipeline: [a], parallel: [a]}", False),
        ("flow: {pipeline: [{review: {producer: a}}]}", False),
        ("flow: {each: {pipeline: [a]}}", False),
        ("flow: {agent: a, when: true}", False),
        ("flow: {triage: {router: a, adapter: a, ad_hoc: a}}", False),
    ],
)
def test_the_schema_tells_good_files_from_bad(text, valid):
    assert VALIDATOR.is_valid(YAML(typ="safe", pure=True).load(f"name: x\n{text}")) == valid
