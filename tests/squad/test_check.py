import pytest

from comitia.squad import roles
from comitia.squad.agent import Agent
from comitia.squad.checks.soundness import find_problems, find_warnings, needed_extras
from comitia.squad.code import Code
from comitia.squad.loading.files import read_squad
from comitia.squad.patterns import Parallel, Pipeline
from comitia.squad.squad import Squad

CHAT = "{swarm: {entry: writer, interactive: true}}"
CONTRACT = "{agent: extractor, id: contract}"
RATED = f"{CONTRACT}, {{each: rater, input: {{from: input.clauses}}}}"
TRIAGE = "{triage: {router: editor, adapter: writer, ad_hoc: {planner: editor, executors: [writer]}, %s}}"


def agent(fields):
    return f"  x: {{instructions: X., {fields}}}"


def after(stages, expression):
    return f'{{pipeline: [{stages}, {{agent: writer, input: {{from: "{expression}"}}}}]}}'


@pytest.mark.parametrize(
    ("flow", "more", "says"),
    [
        ("publsh", "", "Did you mean 'publish'?"),
        ("{tool: writer}", "", "'writer' is an agent, and only a tool fits"),
        ("github", "", "'github' is a tool set"),
        ("x", agent("tools: [editor]"), "'editor' is an agent"),
        ("writer", "  publish: {instructions: P.}", "name of an agent and of a tool"),
        ("writer", "teams: {writer: {flow: editor}}", "name of an agent and of a team"),
        ("writer", "teams: {a: {flow: b}, b: {flow: {each: a}}}", "contains itself: a → b → a"),
        ("{orchestrator: {lead: t, workers: [writer]}}", "teams: {t: {flow: writer}}", "only an agent fits"),
        ("{swarm: {entry: writer, handoffs: {writer: [edtor]}}}", "", "Did you mean 'editor'?"),
        ("{orchestrator: {lead: editor, workers: [writer, writer]}}", "", "Give one an id"),
        ("{plan: {planner: editor, executors: [writer, writer]}}", "", "Give one an id"),
        ("{orchestrator: {lead: x, workers: [publish]}}", agent("tools: [publish]"), "would see both"),
        (
            "{orchestrator: {lead: editor, workers: [{agent: writer, id: a b}, {agent: writer, id: a_b}]}}",
            "",
            "as 'a_b'",
        ),
        (
            "{swarm: {entry: writer, handoffs: {writer: [é, e]}}}",
            "  é: {instructions: A.}\n  e: {instructions: B.}",
            "as 'handoff_to_e'",
        ),
        ("x", agent("tools: [recall], memory: brand"), "the built-in 'recall'"),
        ("x", agent("tools: [publish, publish]"), "twice"),
        ("x", agent("remember: true"), "nowhere to remember"),
        ("{pipeline: [{agent: writer, id: a}, {parallel: [{agent: editor, id: a}]}]}", "", "already used"),
        ("{pipeline: [{parallel: [{agent: writer, id: a}, {agent: editor, id: a}]}]}", "", "already used"),
        ("{pipeline: [{agent: writer, save: a.md}, {agent: editor, save: ./A.md}]}", "", "would be lost"),
        ("{agent: writer, save: ../a.md}", "", "leads out of its folder"),
        ("x", agent("output: Contrat"), "Did you mean 'Contract'?"),
        ("x", agent("output: {type: objet}"), "not a JSON schema"),
        ("x", agent("output: {properties: [a]}"), "not a JSON schema"),
        ("x", agent("output: {risk: string}"), "no JSON schema keyword"),
        ("x", agent("output: {items: {$ref: 'other.json'}}"), "outside the schema"),
        ("x", agent("output: {$ref: '#/$defs/A'}"), "points at nothing"),
        ("x", agent("output: {$ref: '#'}"), "back to itself"),
        ("file_report", "", "also needs 'risks'"),
        ("{tool: {name: publish, arguments: {txt: a}}}", "", "Did you mean 'text'?"),
        ("{review: {producer: writer, reviewer: rater}}", "", "A reviewer gives 'approved'"),
        (
            "{review: {producer: writer, reviewer: editor, skeptic: {pipeline: [rater]}}}",
            "",
            "A skeptic gives",
        ),
        ("{vote: [extractor]}", "", "A voter gives 'choice'"),
        ("{plan: {planner: rater, executors: [writer]}}", "", "A planner gives 'tasks'"),
        (
            "{review: {producer: writer, reviewer: {vote: {voters: [editor], choices: [a, b]}}}}",
            "",
            "never accept",
        ),
        ("{pipeline: [rater, {route: {by: {from: input.risk}, cases: {hihg: writer}}}]}", "", "mean 'high'?"),
        ("{route: {by: {vote: [editor]}, cases: {maybe: writer}}}", "", "never gives 'maybe'"),
        ("{each: chat}", f"teams: {{chat: {{flow: {CHAT}}}}}", "several could be open at once"),
        (TRIAGE % "pipelines: [t]", "teams: {t: {flow: {approval: OK}}}", "around or after the triage"),
        (after("writer", "input["), "", "not a JMESPath expression"),
        (after("writer", "inptu"), "", "Did you mean 'input'?"),
        (after("writer", "lenght(input)"), "", "Did you mean 'length'?"),
        (after("writer", "contains(input)"), "", "Give it 2"),
        (after("writer", "input.title"), "", "looked for in text"),
        (after(CONTRACT, "steps.contrat || 'none'"), "", "Did you mean 'contract'?"),
        (after(CONTRACT, "input.first.txt"), "", "Did you mean 'text'?"),
        (after(CONTRACT, "input.clauses.text"), "", "Write [].text"),
        (after(CONTRACT, "input.title[0]"), "", "[] is applied to text"),
        (after(CONTRACT, "sort_by(input.clauses, &txt)"), "", "Did you mean 'text'?"),
        (after(CONTRACT, "input.clauses[?txt == 'a']"), "", "Did you mean 'text'?"),
        (after(f"{CONTRACT}, {{approval: OK}}", "input.titel"), "", "Did you mean 'title'?"),
        (after(RATED, "contains(input[].output.rsik, 'high')"), "", "Did you mean 'risk'?"),
        (after(RATED, "input[0].item.txt"), "", "Did you mean 'text'?"),
        (after("{parallel: [rater, writer]}", "input.rater.rsik"), "", "Did you mean 'risk'?"),
        (after("{review: {producer: rater, reviewer: editor}}", "input.rsik"), "", "Did you mean 'risk'?"),
        (after(f"{{pipeline: [{CONTRACT}]}}", "steps.contract"), "", "cannot be seen from here"),
        (
            "{pipeline: [rater, {approval: OK, when: {from: input.risk == high}}]}",
            "",
            "Text goes in 'quotes'",
        ),
        ("{pipeline: [writer, {approval: OK, when: {from: input}}]}", "", "must be true or false"),
        (
            f"{{parallel: [{CONTRACT}, {{agent: writer, input: {{from: steps.contract}}}}]}}",
            "",
            "cannot be seen",
        ),
        (
            f"{{pipeline: [{CONTRACT}, {{orchestrator: {{lead: editor, workers: [x]}}}}]}}",
            agent("memory: {from: steps.contract.title}"),
            "cannot be seen",
        ),
        ("writer", "archive: {from: contxt.customer}", "Did you mean 'context'?"),
    ],
)
def test_a_mistake_is_found_once(load, mistake, flow, more, says):
    problem = mistake(load, flow, more)
    assert says in problem.message
    assert problem.line > 1


@pytest.mark.parametrize(
    ("flow", "more"),
    [
        ("x", agent("tools: [github, recall]")),
        ("{tool: {name: file_report, arguments: {from: input}}}", ""),
        (after(RATED, "contains(input[].output.risk, 'high')"), ""),
        (after(RATED, "steps.contract.clauses[].parts[].anything"), ""),
        (after(CONTRACT, "input.note || not_null(input.other, 'none')"), ""),
        (after(CONTRACT, "map(&text, input.clauses) | {all: @, n: length(@)}.n"), ""),
        (after(f"{{parallel: [{CONTRACT}, writer]}}", "steps.contract.title"), ""),
        (after("{agent: rater, when: {from: context.rate}}", "input.anything"), ""),
        (after("x", "input.b"), agent("output: {properties: {a: {}}, additionalProperties: true}")),
        (f"{{pipeline: [{CONTRACT}, t]}}", f"teams: {{t: {{flow: {after('writer', 'steps.contract')}}}}}"),
        (
            f"{{pipeline: [{CONTRACT}, {{tool: {{name: publish, arguments: {{text: {{from: input.text}}}}}},"
            " when: {from: input.title == 'a'}, input: {from: input.first}}]}",
            "",
        ),
        ("{review: {producer: writer, reviewer: {vote: [editor, publish, editor]}}}", ""),
        ("{vote: [x]}", agent("output: {type: string, enum: [yes, no]}")),
        ("{route: {by: editor, cases: {1: {agent: writer, save: a}, true: {agent: rater, save: a}}}}", ""),
        (f"{{pipeline: [{CHAT}, {TRIAGE % 'pipelines: []'}, {{approval: OK}}]}}", ""),
    ],
)
def test_a_sound_squad_passes(load, flow, more):
    squad = load(flow, more)
    assert find_problems(read_squad(squad.to_data()), squad.code) == []


def test_in_python_an_unknown_name_waits_for_the_worker():
    squad = Squad(name="x", flow=Pipeline(Agent("a", "A.", output="Report"), "publish"))
    assert [problem.location for problem in find_problems(squad, Code())] == [
        ("flow", "pipeline", "stages", 1),
        ("agents", "a", "output"),
    ]


def test_a_tree_that_multiplies_is_refused_without_being_written_out(mistake):
    teams = {f"t{n}": {"flow": {"parallel": [f"t{n + 1}"] * 100}} for n in range(9)}
    assert "over 5,000 nodes" in mistake(read_squad, {"name": "x", "flow": "t0", "teams": teams}).message
    flow = Agent("a", "A.")
    for _ in range(18):
        flow = Parallel(*[flow] * 10)
    assert "over 5,000 nodes" in mistake(lambda: Squad(name="x", flow=flow)).message


def test_a_long_chain_of_teams_is_too_deep(mistake):
    teams = {f"t{n}": {"flow": f"t{n + 1}"} for n in range(2000)}
    assert "nodes deep" in mistake(read_squad, {"name": "x", "flow": "t0", "teams": teams}).message


def test_warnings(load):
    flow = "{pipeline: [{review: {producer: writer, reviewer: x}}, {vote: [editor, editor]}, rater]}"
    warnings = [warning.message for warning in find_warnings(load(flow, "  x: {instructions: write.}"))]
    starts = ["The reviewer 'x' has the instructions of 'writer'", "2 voters can tie", "'extractor' is never"]
    assert all(map(str.startswith, warnings, starts)) and len(warnings) == 3


@pytest.mark.parametrize(
    ("flow", "more", "needed"),
    [
        ("writer", agent("memory: brand"), []),
        ("x", agent("memory: brand"), ["memory"]),
        ("writer", "archive: posts", ["memory"]),
        (TRIAGE % "pipelines: []", "", ["memory"]),
    ],
)
def test_needed_extras(load, flow, more, needed):
    assert list(needed_extras(load(flow, more))) == needed


@pytest.mark.parametrize("role", roles.ROLES)
def test_a_role_is_the_same_in_a_file_and_in_python(load, role):
    made = load("x", f"  x: {{role: {role}, instructions: Be brief., tier: premium}}").agents["x"]
    assert made == getattr(roles, role)("x", instructions="Be brief.", tier="premium")
    assert made.instructions == getattr(roles, role)().instructions + "\n\nBe brief."
    assert made.tier == "premium"
