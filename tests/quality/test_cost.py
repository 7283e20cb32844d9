import csv
import io
import random
from datetime import timedelta

import pytest
from pytest import approx

from comitia.quality.cost import DIMENSIONS, cost_report
from comitia.quality.scope import Scope
from comitia.store.calls import ledger
from tests.quality.ledgers import DAY, FAST, PREMIUM, STANDARD, add_call, add_review, add_run

MILLION = 1_000_000


def test_failed_runs_count_and_a_resumed_run_is_one_task(db):
    first = add_run(db, ok=False)
    for run in (first, add_run(db, resumes=first), add_run(db), add_run(db, ok=False), add_run(db, ok=None)):
        add_call(db, run, input=MILLION // 2)
    report = cost_report(db)
    assert (report.tasks.ended, report.tasks.completed) == (3, 2)
    assert (report.total.usd, report.total.usd_per_completed_task) == (5, 2.5)
    one = cost_report(db, Scope(lineage=first))
    assert (one.total.usd, one.tasks.ended, len(one.by["run"])) == (2, 1, 2)


def test_cost_is_split_by_any_value_of_the_context(store, cli):
    with store.writing() as db:
        acme = {"tenant": "acme", "plan": {"seats": 5}}
        first = add_run(db, ok=False, context=acme)
        others = [add_run(db, context=c) for c in ({"tenant": 42}, {"tenant": "42", "user": "ana"}, {})]
        judge = add_run(db, context=acme, purpose="judging")
        for run in (
            first,
            add_run(db, resumes=first, context=acme),
            add_run(db, ok=False, context=acme),
            *others,
            judge,
        ):
            add_call(db, run, input=MILLION // 2)
    by = cli("cost", "--by", "context.tenant,context.plan.seats", "--json")["by"]
    assert [
        (r["key"], r["purpose"], r["usd"], r["usd_per_completed_task"]) for r in by["context.tenant"]
    ] == [
        ("acme", "work", 3, 3),
        ("42", "work", 2, 1),
        ("", "work", 1, 1),
        ("acme", "judging", 1, None),
    ]
    assert [(row["key"], row["usd"]) for row in by["context.plan.seats"]] == [("", 3), ("5", 3), ("5", 1)]
    assert "(no value)" in cli("cost", "--by", "context.tenant")
    assert "write context.KEY" in cli("cost", "--by", "tenant", code=2)


def test_context_share_and_what_the_cache_saved(db):
    add_call(db, add_run(db), input=100_000, cache_write=200_000, cache_read=600_000, output=24_000)
    total = cost_report(db).total
    assert total.usd == approx(0.2 + 0.5 + 0.06 + 0.24)
    assert total.context_share == approx(0.76)
    assert total.cache_saved_usd == approx(1.8 - 0.76)


def test_tiers_save_against_the_standard_tier_and_premium_counts_against_them(db):
    run = add_run(db)
    add_call(db, run, "scout", FAST, input=50_000, output=10_000)
    add_call(db, run, "pooled", FAST, input=50_000, output=10_000, batch=True)
    add_call(db, run, "lead", PREMIUM, input=10_000)
    add_call(db, run, "writer", STANDARD, input=10_000)
    saved = {row.key: row.tiers_saved_usd for row in cost_report(db).by["agent"]}
    assert saved == approx({"scout": 0.19, "pooled": 0.095, "lead": -0.02, "writer": 0})


def test_an_unknown_price_stays_unknown(db):
    run = add_run(db)
    add_call(db, run, "local", "llama", input=1000)
    add_call(db, run, "writer", input=MILLION // 2)
    report = cost_report(db)
    total = report.total
    assert (total.usd, total.usd_per_completed_task, total.context_share, total.cache_saved_usd) == (
        None,
    ) * 4
    assert total.known_usd == 1
    assert {row.key: row.usd for row in report.by["agent"]} == {"local": None, "writer": 1}


def test_rehearsals_are_left_out_and_other_purposes_stand_apart(db):
    rehearsal = add_run(db, rehearsal=True)
    add_call(db, rehearsal)
    for purpose, tokens in (("work", 500_000), ("judging", 50_000), ("comparison", 250_000)):
        add_call(db, add_run(db, purpose=purpose), input=tokens)
    report = cost_report(db)
    assert (report.total.usd, report.total.calls, report.tasks.ended) == (1, 1, 1)
    assert {purpose: cost.usd for purpose, cost in report.apart.items()} == {
        "judging": 0.1,
        "comparison": 0.5,
    }
    assert cost_report(db, Scope(lineage=rehearsal)).rehearsal


def test_filters_by_context_squad_and_period(db):
    later = DAY + timedelta(days=1)
    add_call(db, add_run(db, context={"customer": "a"}), input=500_000)
    add_call(db, add_run(db, "memo", context={"customer": "b"}, at=later), at=later, input=250_000)
    scopes = [Scope(context={"customer": "b"}), Scope(squad="memo"), Scope(since=later), Scope(until=later)]
    reports = [cost_report(db, scope) for scope in scopes]
    assert [(r.total.usd, r.tasks.ended, len(r.by["run"])) for r in reports] == [(0.5, 1, 1)] * 3 + [
        (1, 1, 1)
    ]
    days = cost_report(db, by=["day"]).by["day"]
    assert [(day.key, day.usd_per_completed_task) for day in days] == [("2027-01-10", 1), ("2027-01-11", 0.5)]


def test_every_dimension_adds_up_to_the_total(db):
    dice = random.Random(7)
    for _ in range(25):
        run = add_run(db, dice.choice("ab"), ok=dice.random() < 0.7, purpose=dice.choice(["work", "judging"]))
        for _ in range(dice.randrange(4)):
            at, model = DAY + timedelta(hours=dice.randrange(72)), dice.choice([FAST, STANDARD, PREMIUM])
            add_call(db, run, dice.choice("xyz"), model, at=at, input=dice.randrange(9000), output=500)
    report = cost_report(db, by=DIMENSIONS)
    assert report.total.usd > 0
    for rows in report.by.values():
        assert sum(row.usd for row in rows if row.purpose == "work") == approx(report.total.usd)
        assert sum(row.usd for row in rows if row.purpose == "judging") == approx(report.apart["judging"].usd)
    few = cost_report(db, by=["run"], limit=3)
    assert (few.by["run"], few.more_runs, few.total.calls) == (report.by["run"][:3], True, report.total.calls)


def test_waste_is_pointed_out_and_sound_spending_is_not(db):
    for _ in range(5):
        run, sound = add_run(db), add_run(db, "sound")
        add_call(db, run, "cold", cache_write=10_000, output=500)
        add_call(db, run, "sorter", PREMIUM, input=300, output=10)
        add_review(db, run, "max_rounds")
        add_call(db, sound, "warm", cache_write=1000, cache_read=9000, output=500)
        add_call(db, sound, "sorter", FAST, input=300, output=10)
        add_review(db, sound, "done")
    for by in (["agent"], ["day"]):
        assert [(w.kind, w.squad, w.subject, w.usd) for w in cost_report(db, by=by).waste] == [
            ("cache_never_hits", "post", "cold", approx(0.025)),
            ("expensive_model", "post", "sorter", approx(0.007 - 0.000175)),
            ("review_runs_out", "post", "review", None),
        ]


def test_an_attempt_in_flight_is_no_spending_and_a_dead_ones_estimate_is_no_idle_cache(db):
    run = add_run(db, ok=None)
    for _ in range(5):
        add_call(db, run, input=MILLION // 2)
    add_call(db, run, unreported=1, is_replied=False)
    assert (cost_report(db).total.usd, ledger.reserved_usage(db, run).usd) == (approx(5), approx(2.5))
    add_call(db, run, unreported=1, input=MILLION // 2)
    add_call(db, add_run(db, ok=False), unreported=1, is_replied=False)
    report = cost_report(db)
    assert (report.total.usd, report.total.estimated_usd) == (approx(11), approx(5))
    assert (report.waste, report.total.cache_saved_usd) == ([], 0)
    assert ledger.reserved_usage(db, run).usd == approx(2.5)


def test_the_command_needs_no_server_and_exports_text_as_text(store, cli):
    with store.writing() as db:
        run = add_run(db, "=SUM(A1)")
        add_call(db, run, "[red]\x1b[2Jwriter", input=500_000)
    shown = cli("cost")
    assert "[red]" in shown and "\x1b" not in shown
    assert run in shown and "Completed 1 of 1 task, at $1.00 each" in shown
    assert cli("cost", run[:8], "--json")["by"]["run"][0]["usd"] == 1
    [row] = csv.DictReader(io.StringIO(cli("cost", "--by", "squad", "--csv")))
    assert (row["key"], row["usd"]) == ("'=SUM(A1)", "1.0")
    assert "No model calls" in cli("cost", "--context", "customer=nobody")


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["--by", "agents"], "Did you mean 'agent'?"),
        (["--since", "01/02/2027"], "2027-01-31"),
        (["--since", "1d", "--until", "2d"], "not before"),
        (["nothing"], "There is no run"),
    ],
)
def test_bad_options_are_explained(store, cli, arguments, told):
    assert told in cli("cost", *arguments, code=2)
