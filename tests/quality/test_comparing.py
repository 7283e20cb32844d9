import csv
import io
import shutil
import signal
import subprocess
import sys
import threading

import pytest

from comitia import Agent, Approval, Budget, InputError, Pipeline, Squad, tool
from comitia.quality.cost import cost_report
from comitia.quality.experiments import cases_from, single_agent
from comitia.starter.quality import experiment_of, start_comparison
from comitia.testing.replies import HttpError, Reply, call
from tests.quality.judges import grading

A = Squad(name="post", flow=Agent("plain", "Write.", tier="fast"))
B = Squad(name="post", flow=Pipeline(Agent("scout", "Look."), Agent("careful", "Write well.")))
TASKS = [f"Task {number}" for number in range(1, 7)]
HOSTILE = ["=HYPERLINK(1)", "<script>document.title='owned'</script><img src=x>", "Third"]


@pytest.fixture(autouse=True)
def replies(model):
    for agent, reply in (("plain", "dull"), ("scout", "notes"), ("careful", "fine")):
        model.always(agent, reply)
    model.always("judge", grading(lambda record: 5 if record["output"] == "fine" else 2))


async def compared(comitia, a, b, tasks, tools=(), **options):
    async with comitia.serve(tools=tools) as client:
        comparison = await (await start_comparison(client, experiment_of(a, b, tasks, **options))).result()
        return comparison, await client.store.read(cost_report)


@pytest.mark.usefixtures("either_store")
async def test_it_finds_the_better_and_the_cheaper_across_histories(comitia, model):
    comitia.settings.history_events = 100
    # Too few for the comparison and its runs. With none, runs that open together wait out a timeout.
    comitia.settings.cached_runs = 2
    found, ledger = await compared(comitia, A, B, TASKS[:4], concurrency=2)
    quality = found.measures["quality"]
    assert (quality.a, quality.b, quality.pairs, quality.verdict) == (0.25, 1, 4, "B is better")
    assert found.measures["usd_per_completed_task"].verdict == "A is better"
    assert found.measures["success_rate"].verdict == "no clear difference"
    assert model.counts == {"plain": 4, "scout": 4, "careful": 4, "judge": 8}
    assert found.usage.usd == pytest.approx(sum(cost.usd for cost in ledger.apart.values()))
    assert (ledger.total.calls, found.gated(0).passed) == (0, True)


async def test_one_budget_covers_both_variants_and_the_judge(comitia, model):
    found, _ = await compared(comitia, A, B, TASKS, budget=Budget(calls=12), concurrency=2)
    assert sum(model.counts.values()) == found.usage.calls <= 12
    assert (found.is_out_of_budget, len(found.pairs), found.measures["success_rate"].b) == (True, 2, 1)
    assert found.gated(1).passed is False


async def test_a_run_cut_by_its_share_is_resumed_and_pays_once(comitia, model):
    long = Squad(name="long", flow=Pipeline(*(Agent(f"step{n}", "Go on.") for n in range(6))))
    model.always("*", "fine")
    found, _ = await compared(comitia, A, long, ["Task"], budget=Budget(calls=9))
    assert (found.is_out_of_budget, found.usage.calls, sum(model.counts.values())) == (False, 9, 9)
    assert (found.pairs[0].b.ok, found.pairs[0].b.quality) == (True, 1)


async def test_a_variant_that_fails_or_meets_its_own_cap_loses_success_and_gets_no_zero(comitia, model):
    capped = B.model_copy(update={"budget": Budget(calls=1)})
    model.script("plain", HttpError(400))
    found, _ = await compared(comitia, A, capped, TASKS[:3], budget=Budget(usd=5))
    success, quality = found.measures["success_rate"], found.measures["quality"]
    assert (found.is_out_of_budget, success.a, success.b) == (False, pytest.approx(2 / 3), 0)
    assert (quality.pairs, quality.a, found.measures["usd_per_completed_task"].b) == (2, 0.25, None)


async def test_approvals_are_skipped_and_nothing_guarded_acts(comitia, model):
    acted = []

    @tool(approval=True)
    def refund(amount: int) -> str:
        acted.append("refund")
        return "paid"

    @tool
    def look_up() -> str:
        acted.append("look_up")
        return "found"

    @tool
    def publish(text: str) -> str:
        acted.append("publish")
        return "published"

    clerk = Squad(name="clerk", flow=Agent("clerk", "Help.", tools=[look_up, refund]))
    poster = Squad(name="poster", flow=Pipeline(Agent("careful", "Write."), Approval("Publish?"), publish))
    model.script("clerk", call("look_up"), call("refund", amount=5), "Refunded")
    found, _ = await compared(comitia, clerk, poster, ["Task"], tools=[refund, look_up, publish])
    [pair] = found.pairs
    assert acted == ["look_up"]
    assert (pair.a.ok, pair.a.output, pair.b.ok) == (True, "Refunded", True)
    assert (pair.a.skipped_approvals, pair.b.skipped_approvals, pair.b.output, pair.b.quality) == (
        1,
        1,
        "fine",
        1,
    )
    assert "Approvals were skipped" in found.notes[0]
    guarded = Pipeline(clerk.agents["clerk"], Approval("Go?"), Agent("sender", "Send it.", tools=[publish]))
    [single] = single_agent(Squad(name="s", flow=guarded, tools=[look_up, refund])).agents.values()
    assert single.tools == ("look_up", "refund") and "Send it." in single.instructions


async def test_an_unknown_price_under_a_dollar_cap_is_refused(comitia):
    local = Squad(name="local", flow=Agent("plain", "Write.", model="llama-at-home"))
    with pytest.raises(InputError, match="price of 'llama-at-home'"):
        await compared(comitia, local, local, ["Task"], budget=Budget(usd=1))


def test_tasks_are_texts_or_rows():
    rows = ["One", {"Task ": "Two", "id": "007"}, {"task": "Three", "input": [1], "context": {"k": 1}}]
    assert [(c.task, c.input, c.context) for c in cases_from(rows)] == [
        ("One", None, {}),
        ("Two", {"id": "007"}, {}),
        ("Three", [1], {"k": 1}),
    ]
    assert cases_from([{"x": 1}], "Rate")[0].input == {"x": 1}
    for bad, told in (([], "no tasks"), ([{"x": 1}], "Row 1 has no 'task'"), (["a", " "], "row 2 is blank")):
        with pytest.raises(InputError, match=told):
            cases_from(bad)


@pytest.fixture
def files(live, tmp_path):
    for name, agent in (("a", "plain"), ("b", "careful")):
        agents = f"agents: {{{agent}: {{instructions: Write., tools: [spell]}}}}"
        (tmp_path / f"{name}.yaml").write_text(f"name: post\n{agents}\nflow: {agent}\n")
    (tmp_path / "tools.py").write_text(
        "from comitia import tool\n@tool\ndef spell(word: str):\n    return word\n"
    )
    (tmp_path / "tasks.csv").write_text("\n".join(["task", *HOSTILE]))


def test_the_gate_fails_a_worse_variant_and_text_stays_text(files, cli, model, tmp_path):
    from playwright.sync_api import sync_playwright

    model.always("plain", f"</pre>{HOSTILE[1]}")
    exported = cli(
        "compare", "b.yaml", "a.yaml", "--tasks", "tasks.csv", "--threshold", "0.1", "--csv", code=3
    )
    assert [row["task"] for row in csv.DictReader(io.StringIO(exported))] == [f"'{HOSTILE[0]}", *HOSTILE[1:]]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((tmp_path / "comparison.html").as_uri())
        assert page.locator("h3").all_inner_texts() == [f"{n}. {task}" for n, task in enumerate(HOSTILE, 1)]
        assert page.locator("script, img, link").count() == 0 and page.locator("svg .mark").count() == 6
        text = page.inner_text("body")
    assert "A is better" in text and "Approvals were skipped" in text and "B fails the threshold" in text


def test_a_single_agent_is_the_baseline_and_a_failed_judge_exits_with_1(files, cli, model):
    model.always("single-agent", "fine")
    model.script("judge", HttpError(400))
    found = cli("compare", "b.yaml", "--baseline", "single", "--tasks", "tasks.csv", "--json", code=1)
    quality = found["measures"]["quality"]
    assert (found["names"]["A"], found["judge_failures"]) == ("single-agent", 1)
    assert (quality["a"], quality["b"], quality["verdict"]) == (1, 1, "no clear difference")


def test_mistakes_are_found_before_any_call(files, cli, model):
    both = ["compare", "a.yaml", "b.yaml", "--tasks", "tasks.csv"]
    assert "two squad files" in cli("compare", "a.yaml", "--tasks", "tasks.csv", code=2)
    assert "cannot be written" in cli(*both, "--out", "missing/report.html", code=2)
    assert "overwrite" in cli(*both, "--out", "tasks.csv", code=2)
    assert "from 0 to 1" in cli(*both, "--threshold", "5", code=2)
    assert not model.requests


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_the_same_command_picks_up_where_it_was_stopped(files, cli, model, monkeypatch, blow):
    monkeypatch.setenv("COMITIA_DRAIN_TIMEOUT", "0")
    monkeypatch.setenv("COMITIA_HEARTBEAT_TIMEOUT", "4")
    arguments = ["compare", "a.yaml", "b.yaml", "--tasks", "tasks.csv", "--concurrency", "1", "--json"]
    never = threading.Event()
    model.script("careful", "fine", Reply("fine", hold=never))
    # A test run in the background inherits an ignored SIGINT.
    main = "import signal as s, comitia.cli as c; s.signal(s.SIGINT, s.default_int_handler); c.main()"
    with subprocess.Popen(
        [sys.executable, "-c", main, *arguments], stderr=subprocess.PIPE, text=True
    ) as first:
        try:
            model.wait_for("careful", 2, timeout=120)
            first.send_signal(blow)
            told = first.communicate(timeout=60)[1]
        finally:
            first.kill()
            never.set()
    assert blow == signal.SIGKILL or (first.returncode == 130 and "picks the comparison up" in told), told
    found = cli(*arguments)
    assert (len(found["pairs"]), found["usage"]["calls"]) == (3, 12)
    assert [HOSTILE[0] in request.last for request in model.requests].count(True) == 4
