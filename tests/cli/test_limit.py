from pathlib import Path

import pytest


def test_a_limit_stops_a_run_and_says_how_to_go_on(cli, server, model):
    Path("two.yaml").write_text("{name: two, agents: {a: {instructions: Go.}}, flow: {pipeline: [a, a]}}")
    model.always("a", "Words.")
    assert "no limits" in cli("limit", "list").out
    for line in (
        "monthly --usd 50 --calls 1 --per month --by context.tenant --time-zone Asia/Tokyo",
        "acme --usd 500 --per month --where tenant=acme --replaces monthly",
        "everything --usd 200 --per day",
        "sonnet --at-once 40 --model claude-sonnet-5-6",
    ):
        cli("limit", "set", *line.split())
    hostile = "tenant=[red]b\x1b[2Jirch"
    stopped = cli("run", "two.yaml", "Go.", "--context", hostile, "--id", "r", "--priority", "2", code=3)
    assert "The limit 'monthly' has too little left" in stopped.err and "--budget" not in stopped.err
    assert "budget_exceeded at the limit monthly" in cli("status", "r").out

    listed = cli("limit", "list").out
    assert "$50.00 and 1 call per month (Asia/Tokyo), for each context.tenant" in listed
    assert all(words in listed for words in ("[red]b", "100%", "01 00:00 JST")) and "\x1b" not in listed
    assert [limit["used"]["calls"] for limit in cli("limit", "list", "--json").json] == [0, 1, 1, 0]

    raised = cli("limit", "set", "monthly", "--calls", "2")
    assert "$50.00 and 2 calls per month (Asia/Tokyo), for each" in raised.out and not raised.err
    assert cli("resume", "r", "--json").json["ok"]
    assert "it has other pots" in cli("limit", "set", "monthly", "--calls", "2", "--per", "day").err
    assert "no model 'sonnet'" in cli("limit", "set", "typo", "--at-once", "4", "--model", "sonnet").err
    cli("limit", "remove", "monthly")
    assert "Did you mean 'acme'?" in cli("limit", "remove", "acne", code=2).err
    assert model.counts == {"a": 2}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("new", "Give --usd, --tokens, --calls or --at-once."),
        ("new --usd -1", "--usd: This should be greater than or equal to 0"),
        ("new --usd nan", "--usd: "),
        ("new --at-once 0", "--at-once: "),
        ("new --at-once 2 --per day", "Leave --per out"),
        ("new --usd 1 --per monthly", "Did you mean 'month'?"),
        ("new --usd 1 --per day --time-zone Europe/Warsow", "Did you mean 'Europe/Warsaw'?"),
        ("new --usd 1 --time-zone Asia/Tokyo", "Give --per too"),
        ("new --usd 1 --by tenant", "as in context.tenant"),
        ("new --usd 1 --where tenant", "--where takes KEY=VALUE"),
        ("new --usd 1 --where tenant=", "Give each key a value"),
        ("new --usd 1 --model fast", "'fast' is a tier"),
        ("new --usd 1 --replaces bse", "Did you mean 'base'?"),
        ("base --usd 1 --replaces special", "No limit would apply"),
        ("a/b --usd 1", "letters, digits"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(cli, line, words):
    cli("limit", "set", "base", "--usd", "5")
    cli("limit", "set", "special", "--usd", "9", "--replaces", "base")
    before = cli("limit", "list", "--json").json
    assert words in cli("limit", "set", *line.split(), code=2).err
    assert cli("limit", "list", "--json").json == before
