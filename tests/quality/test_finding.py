"""Finding runs by words, customer and date, and cost for a calendar month."""

import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from comitia.errors import InputError
from comitia.protocol.periods import period_of
from comitia.quality.cost import cost_report
from comitia.quality.scope import Scope
from comitia.store.records import runs
from comitia.store.records.words import words_of
from tests.quality.ledgers import DAY, add_call, add_run


def add_task(db, task, customer, **columns):
    words = words_of(task, "post", "post-00421337", {"customer": customer})
    return add_run(db, task=task, context={"customer": customer}, words=words, **columns)


def test_runs_are_found_by_words_customer_and_date_and_named_by_short_ids(store, cli):
    with store.writing() as db:
        kettle = add_task(db, "Refund the ŻÓŁTY kettle, order 42", "acme")
        toaster = add_task(
            db, "Refund 100% of the toaster_2", "Müller", at=DAY + timedelta(days=30), ok=False
        )
        chinese = add_task(db, "请退还水壶", "acme", at=datetime(2027, 1, 31, 23, 30, tzinfo=UTC))
        twins = [f"019b0000-0000-7000-8000-{end}" for end in ("aaaa12345678", "bbbb12345678")]
        for twin in twins:
            add_run(db, run_id=twin, lineage=twin, at=DAY - timedelta(days=100))

    def found(*options):
        return [run["run_id"] for run in cli("list", "--json", *options)]

    assert found("--search", "REFUND") == [toaster, kettle]
    assert found("--search", " kettle  zolty") == found("--search", "42") == [kettle]
    assert found("--search", "%") == found("--search", "_") == found("--search", "muller") == [toaster]
    assert found("--search", "水壶") == found("--search", chinese[-12:]) == [chinese]
    assert found("--search", "refund", "--context", "customer=acme") == [kettle]
    assert found("--month", "2027-01") == [chinese, kettle]
    assert found("--month", "2027-02", "--time-zone", "Europe/Warsaw") == [toaster, chinese]
    assert found("--since", "2027-01-11", "--until", "2027-02-01") == [chinese]
    assert found("--not-ok") == [toaster]
    assert "Did you mean 'Europe/Warsaw'" in cli("list", "--time-zone", "Europe/Warsow", code=2)
    assert "such as 2027-01" in cli("cost", "--month", "2027-13", code=2)
    assert "Leave out --since" in cli("cost", "--month", "last", "--since", "7d", code=2)
    with store.reading() as db:
        assert [runs.find(db, runs.get(db, twin).short_id).run_id for twin in twins] == twins
        for name in ("019b0000", "12345678"):
            with pytest.raises(InputError, match="runs bbbb12345678 and aaaa12345678"):
                runs.find(db, name)
        assert runs.filters(db, {"customer": "acme"}).context == {"customer": ["acme"]}
    assert cli("cost", "aaaa12345678", "--json")["scope"]["lineage"] == twins[0]


def test_days_and_months_are_those_of_the_time_zone_across_changes_of_the_clocks(db):
    chance, start = random.Random(19), datetime(2027, 3, 1, tzinfo=UTC)
    days = [13, 14, 27, 28, 30, 33, 34, 216, 244, 251]
    moments = [start + timedelta(days=day, minutes=chance.randrange(1440)) for day in days * 8]
    for at in moments:
        add_call(db, add_run(db, at=at, purpose=chance.choice(["work", "judging"])), at=at, input=1000)
    for name in ("UTC", "Europe/Warsaw", "America/New_York", "Australia/Lord_Howe", "Asia/Kathmandu"):
        dates = [str(at.astimezone(ZoneInfo(name)).date()) for at in moments]
        report = cost_report(db, Scope(time_zone=name), ["day", "month"])
        for unit, length in (("day", 10), ("month", 7)):
            counted = [row.key for row in report.by[unit] for _ in range(row.calls)]
            assert counted == sorted(date[:length] for date in dates)
        march = cost_report(db, Scope(**period_of(month="2027-03", time_zone=name)._asdict()))
        assert march.overall.calls == sum(date.startswith("2027-03") for date in dates)
        assert march.overall.usd == pytest.approx(march.total.usd + march.apart["judging"].usd)


def test_this_month_follows_the_last():
    this, last = period_of(month="this"), period_of(month="last")
    assert last.since < last.until == this.since <= datetime.now(UTC) < this.until
    assert period_of(month="2026-12").until == datetime(2027, 1, 1, tzinfo=UTC)
