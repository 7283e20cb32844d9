import json
from contextlib import closing

import pytest
from typer.testing import CliRunner

from comitia.cli.memory import app
from comitia.errors import InputError, UnavailableError
from comitia.quality.cost import cost_report
from comitia.settings import Settings
from comitia.store.database import Store
from comitia.store.records import reading, runs
from comitia.testing import HttpError, StreamError
from tests.memory.samples.make import FOLDER


def run(*arguments, exit_code=0):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def run_json(*arguments, exit_code=0):
    return json.loads(run(*arguments, "--json", exit_code=exit_code).stdout)


@pytest.fixture
def stored(write):
    write("docs/lamp.md", "# Lamps\nDusk fades to amber.")
    write("docs/rows.jsonl", '{"_id": "tax", "text": "Prices include tax."}')
    write("docs/entities.yaml", "relations: [{source: Aurora, type: promotes, target: Dusk}]")
    added = run("add", "docs", "--namespace", "brand", "--metadata", "team=design")
    assert added.stdout == "Indexed 3 documents (2 chunks) in 'brand'.\n"


def test_search(stored, write):
    [hit] = run_json("search", "tax", "-n", "brand", "-k", "1", "--where", "team=design")
    assert (hit["document"], hit["text"], type(hit["score"])) == ("tax", "Prices include tax.", float)

    explained = run("search", "Aurora", "-n", "brand", "--explain").stdout
    assert "1. docs/lamp.md > Lamps" in explained
    assert "lexical -  dense 1  graph 1  fused 1  reranked 1\n   via: Aurora promotes Dusk" in explained

    write("queries.jsonl", '{"id": "q1", "text": "amber"}\n{"_id": 2, "text": "tax"}')
    answers = run_json("search", "--queries", "queries.jsonl", "-n", "brand")
    assert {id: hits[0]["document"] for id, hits in answers.items()} == {"q1": "docs/lamp.md", "2": "tax"}

    empty = run("search", "tax", "--json")
    assert json.loads(empty.stdout) == [] and "has no documents" in empty.stderr


def test_list_graph_reindex_and_forget_work_while_another_holds_the_index(stored, memory):
    memory.namespaces()
    assert run("list").stdout.startswith("brand  3 documents  english")
    assert "  promotes → Dusk  [docs/entities.yaml]" in run("graph", "-n", "brand").stdout
    assert run_json("graph", "Dusk", "-n", "brand")["relations"][0]["source"] == "Aurora"
    assert run_json("reindex", "-n", "brand", "--language", "polish")["chunks"] == 2
    assert run_json("list")[0]["language"] == "polish"
    assert run_json("forget", "tax", "-n", "brand") == {"removed": ["tax"]}
    assert [d["id"] for d in run_json("list", "-n", "brand")] == ["docs/entities.yaml", "docs/lamp.md"]
    assert run("forget", "--all", "-n", "brand").stdout == "Forgot 2 documents in 'brand'.\n"
    assert run_json("list") == []


def test_an_unreadable_file_is_named_and_the_rest_is_kept(write):
    write("good.md", "Fine.")
    assert "missing.md: No such file" in run("add", "good.md", "missing.md", exit_code=2).stderr
    assert run_json("add", "good.md")["unchanged"] == ["good.md"]


def test_documents_cannot_style_or_control_the_terminal(write):
    hostile = "[red]x[/bold] \x1b]0;title\x07 \x9b2J"
    write("rows.jsonl", json.dumps({"id": hostile, "text": hostile, "entities": [{"name": hostile}]}))
    run("add", "rows.jsonl")
    for command in (["search", "title"], ["search", "title", "--json"], ["list", "-n", "default"], ["graph"]):
        shown = run(*command).stdout
        assert "[red]x[/bold]" in shown and not {"\x1b", "\x07", "\x9b"} & set(shown)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["search"], "either a query or --queries"),
        (["search", "--queries", "absent.jsonl"], "absent.jsonl: No such file"),
        (["search", "x", "--where", "team"], "KEY=VALUE"),
        (["forget"], "either a document or --all"),
        (["add", "a.md", "--type", "brand"], "Add --extract"),
        (["list", "-n", ""], "namespace needs a name"),
    ],
)
def test_bad_usage_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        run(*arguments)


def test_extraction_is_opt_in_and_shows_its_cost(write, scripted_model, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", scripted_model.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "test")
    scripted_model.always("*", {"entities": [{"name": "Dusk", "type": "product"}], "relations": []})
    write("lamp.md", "Dusk fades to amber.")
    run("add", "lamp.md")
    assert scripted_model.requests == []

    result = run("add", "lamp.md", "--extract", "--type", "product", "--json")
    cost = json.loads(result.stdout)["extraction"]
    assert cost["calls"] == 1 and cost["usd"] > 0
    assert "1 call and cost $" in result.stderr
    assert run("graph").stdout == "Dusk (product)  [lamp.md]\n"
    assert run_json("add", "lamp.md", "--extract")["extraction"]["calls"] == 0


def test_extraction_is_retried_and_charged_like_any_call(write, scripted_model, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", scripted_model.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "test")
    scripted_model.script("*", HttpError(400), StreamError(), {"entities": [], "relations": []})
    write("lamp.md", "Dusk fades to amber.")
    with pytest.raises(UnavailableError, match="was rejected"):
        run("add", "lamp.md", "--extract")
    cost = run_json("add", "lamp.md", "--extract")["extraction"]
    with closing(Store(Settings.load())) as store, store.reading() as db:
        report, listed = cost_report(db), runs.search(db)
        attempts = reading.report(db, listed[0]).calls
    assert [each.status for each in listed] == ["completed", "failed"]
    assert [attempt.state for attempt in attempts] == ["failed", "replied"]
    assert (report.apart["memory"].usd, report.apart["memory"].calls) == (cost["usd"], 1)
    assert cost["usd"] > attempts[1].usage.usd and report.total.usd == 0


def test_add_ends_by_listing_what_it_read_skipped_and_could_not_read(write):
    write("docs/a.csv", "a,b\n1,2")
    write("docs/logo.png", "")
    write("docs/plan.pptx", (FOLDER / "plan.pptx").read_bytes())
    result = run("add", "docs", "--root", "docs", exit_code=2)
    assert result.stdout.endswith("; 1 skipped; 1 not read.\n")
    assert [line.split(": ")[:2] for line in result.stderr.splitlines()[-4:]] == [
        ["Read", "a.csv"],
        ["Read", "plan.pptx, slides 1, 3"],
        ["Skipped", "logo.png"],
        ["Not read", "plan.pptx, slide 2"],
    ]


def test_show_replace_and_search_several_namespaces(stored, write):
    assert run("show", "docs/lamp.md", "-n", "brand").stdout == "# Lamps\nDusk fades to amber.\n"
    run("replace", "tax", str(write("new.txt", "Tax is extra.")), "-n", "brand")
    shown = run_json("show", "tax", "-n", "brand")
    assert (shown["text"], shown["metadata"]) == ("Tax is extra.", {"team": "design"})
    run("add", "docs/lamp.md")
    run("replace", "docs/lamp.md", "--text", "We pay no tax.")
    listing = run("search", "tax", "-n", "brand", "-n", "default", "-k", "2").stdout
    assert ". brand: tax " in listing and ". default: docs/lamp.md " in listing
