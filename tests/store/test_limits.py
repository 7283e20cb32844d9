"""Periods, and pots under charges from many threads."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import SecretStr

from comitia import Amounts, Settings
from comitia.protocol.limits import Limit, period_at
from comitia.store.database import Store
from comitia.store.limits import admission, definitions, pots, reports
from comitia.store.limits.line import Waiter
from comitia.store.limits.pots import Charge, PotName
from comitia.store.records import pot_names

WAITER = Waiter("ticket", priority=3, party="party", since=None, most_tickets=0)


@pytest.fixture
def store(either_database_url, tmp_path):
    url = either_database_url and SecretStr(either_database_url)
    with closing(Store(Settings.model_construct(home=tmp_path, database_url=url))) as opened:
        yield opened


def charge(store, attempt, worst, tenant="acme", at=None):
    """Charge an attempt to every limit, and tell whether there was room."""
    with store.writing() as db:
        known, at = definitions.read(db), at or datetime.now(UTC)
        names = [
            PotName(each, known.ids[each.name], period_at(each, at).name, tenant if each.by else "")
            for each in known.limits
        ]
        return not admission.admit(db, {n.id: n for n in names}, Charge(attempt, worst, 600, None), WAITER)


@pytest.mark.parametrize(
    ("per", "zone", "moment", "name", "ends"),
    [
        ("month", "UTC", "2027-01-31T23:30Z", "2027-01", "2027-02-01T00:00Z"),
        ("month", "Europe/Warsaw", "2027-01-31T23:30Z", "2027-02", "2027-02-28T23:00Z"),
        ("day", "America/New_York", "2027-03-14T12:00Z", "2027-03-14", "2027-03-15T04:00Z"),
        ("week", "UTC", "2027-01-03T12:00Z", "2026-W53", "2027-01-04T00:00Z"),
        ("year", "Asia/Tokyo", "2028-02-29T00:00Z", "2028", "2028-12-31T15:00Z"),
        ("hour", "Asia/Kolkata", "2027-01-01T00:10Z", "2027-01-01T05:00+05:30", "2027-01-01T00:30Z"),
        ("hour", "Europe/Warsaw", "2027-10-31T01:10Z", "2027-10-31T02:00+01:00", "2027-10-31T02:00Z"),
    ],
)
def test_a_period_follows_its_zones_calendar(per, zone, moment, name, ends):
    limit = Limit(name="cap", usd=1, per=per, time_zone=zone)
    assert period_at(limit, datetime.fromisoformat(moment)) == (name, datetime.fromisoformat(ends))


def test_each_period_ends_just_where_the_next_begins():
    rng = random.Random(1)
    zones = ["UTC", "America/Santiago", "America/Havana", "Europe/London", "Pacific/Chatham"]
    for _ in range(2000):
        limit = Limit(
            name="cap", usd=1, per=rng.choice(["day", "week", "month"]), time_zone=rng.choice(zones)
        )
        moment = datetime(2027, 1, 1, tzinfo=UTC) + timedelta(hours=rng.uniform(0, 9000))
        period = period_at(limit, moment)
        assert period_at(limit, period.ends_at - timedelta(seconds=1)) == period
        assert period_at(limit, period.ends_at).name != period.name


def test_charges_from_many_threads_never_pass_a_cap_and_add_up(store):
    with store.writing() as db:
        definitions.put(db, "all", {"usd": 1})
        definitions.put(db, "each", {"tokens": 3000, "by": "context.tenant"})

    def attempt(number):
        rng = random.Random(number)
        tenant, size = rng.choice("abc"), rng.randint(1, 400)
        if not charge(store, str(number), Amounts(usd=size / 7000, tokens=size, calls=1), tenant):
            return tenant, 0
        # Some never report, and stay charged their worst case.
        if rng.random() < 0.9:
            size = rng.randint(1, size)
            for _ in range(2):
                with store.writing() as db:
                    pots.settle(db, str(number), Amounts(usd=size / 7000, tokens=size, calls=1))
        return tenant, size

    with ThreadPoolExecutor(6) as threads:
        spent = list(threads.map(attempt, range(100)))
    with store.reading() as db:
        everyone, each = reports.listed(db)
    total = everyone.pots[0].used.plus(everyone.pots[0].reserved)
    assert 0.9 < total.usd <= 1 and total.usd == pytest.approx(sum(size for _, size in spent) / 7000)
    for pot in each.pots:
        assert pot.used.plus(pot.reserved).tokens == sum(n for who, n in spent if who == pot.value) <= 3000


def test_only_a_new_period_or_a_new_limit_refills_a_pot(store):
    call, terms = Amounts(calls=1), {"calls": 1, "per": "year", "by": "context.tenant"}
    with store.writing() as db:
        definitions.put(db, "yearly", terms)
    assert charge(store, "first", call)
    with store.writing() as db:
        definitions.put(db, "yearly", terms | {"where": {"tenant": "acme"}})
        pot_names.forget(db, [{"tenant": "acme"}])
        (pot,) = reports.listed(db)[0].pots
    assert (pot.value, pot.is_erased, pot.reserved) == (None, True, call)
    assert not charge(store, "second", call)
    assert charge(store, "next year", call, at=datetime.now(UTC) + timedelta(days=366))
    with store.writing() as db:
        definitions.remove(db, "yearly")
        definitions.put(db, "yearly", terms)
    assert charge(store, "third", call)
    with store.writing() as db:
        # An attempt of the limit that was removed gives nothing back to its successor.
        pots.settle(db, "first", Amounts())
    assert not charge(store, "fourth", call)
