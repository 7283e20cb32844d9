import pytest

from comitia.squad.agent import Agent
from comitia.squad.draw import draw_mermaid, draw_text
from comitia.squad.estimate import call_range
from comitia.squad.patterns import Approval, Review
from comitia.squad.squad import Squad


def test_the_tree_as_text(load):
    flow = """{pipeline: [
      {team: drafting, save: post.md},
      {route: {by: {from: context.to}, cases: {web: publish}, default: {swarm: {entry: writer,
        handoffs: {writer: [editor]}}}}},
      {approval: {prompt: "Send?", timeout: 3d}, when: {from: context.ask}}]}"""
    more = "teams: {drafting: {flow: {review: {producer: writer, reviewer: editor, max_rounds: 3}}}}"
    assert draw_text(load(flow, f"{more}\nbudget: {{usd: 0.5}}")).splitlines() == [
        "test (usd=0.5)",
        "└── pipeline",
        "    ├── team drafting (saves post.md)",
        "    │   └── review (max_rounds=3)",
        "    │       ├── producer: writer (standard)",
        "    │       └── reviewer: editor (standard)",
        "    ├── route (by context.to)",
        "    │   ├── case web: tool publish",
        "    │   └── default: swarm",
        "    │       ├── entry: writer (standard, hands to editor)",
        "    │       └── editor (standard)",
        "    └── approval (Send?, timeout=3d, when context.ask)",
    ]


def test_names_and_prompts_stay_text():
    squad = Squad(name="end", flow=Review(Agent('"]<b>`', "A."), Approval("\x1b[2J\n%%")))
    assert "approval (\\x1b[2J %%)" in draw_text(squad)
    assert draw_mermaid(squad).splitlines() == [
        "flowchart LR",
        '    n0["end"]',
        '    n1["review"]',
        "    n0 --> n1",
        '    n2["#34;#93;#60;b#62;#96; (standard)"]',
        '    n1 -->|"producer"| n2',
        '    n3["approval (#92;x1b#91;2J #37;#37;)"]',
        '    n1 -->|"reviewer"| n3',
    ]


@pytest.mark.parametrize(
    ("flow", "more", "expected"),
    [
        ("writer", "", (1, 5)),
        ("x", "  x: {instructions: X., max_turns: 2}", (1, 2)),
        ("x", "  x: {instructions: X., tools: [publish]}", (1, 25)),
        ("x", "  x: {instructions: X., memory: m, budget: {calls: 7}}", (1, 7)),
        ("{pipeline: [publish, {approval: OK}, {each: publish}]}", "", (0, 0)),
        ("{parallel: {branches: [writer, t], merge: editor}}", "teams: {t: {flow: writer}}", (3, 15)),
        ("{agent: writer, when: {from: context.go}}", "", (0, 5)),
        ("{review: {producer: writer, reviewer: editor, max_rounds: 3}}", "", (2, 30)),
        ("{each: writer}", "", (0, None)),
        ("{each: writer}", "budget: {calls: 40}", (0, 40)),
        ("{each: writer}", "budget: {calls: 40, on_exceeded: ask}", (0, None)),
        ("{route: {by: editor, cases: {a: publish, b: {vote: [writer, writer]}}}}", "", (1, 15)),
        ("{debate: {debaters: [writer, writer], judge: editor, rounds: 2}}", "", (5, 25)),
        ("{orchestrator: {lead: editor, workers: [writer], max_delegations: 4}}", "", (1, 45)),
        ("{swarm: {entry: writer, handoffs: {writer: [editor]}, max_handoffs: 2}}", "", (1, 75)),
        ("{swarm: {entry: writer, interactive: true}}", "", (1, None)),
        ("{plan: {planner: editor, executors: [writer], verifier: editor, max_tasks: 2}}", "", (3, 135)),
        (
            "{triage: {router: editor, adapter: writer, ad_hoc: {planner: editor, executors: [writer]}}}",
            "",
            (1, 625),
        ),
    ],
)
def test_call_range(load, flow, more, expected):
    assert call_range(load(flow, more)) == expected
