"""A stretch of time as people ask for it: a month, dates in a time zone, or an age."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from comitia.errors import InputError, did_you_mean
from comitia.squad.base import parse_duration

When = datetime | date | str

_MONTH = re.compile(r"([0-9]{4})-(0?[1-9]|1[0-2])")
_YEARS = range(1970, 9999)
# Clocks change on a quarter of an hour.
_QUARTER_HOUR, _DAY = timedelta(minutes=15), timedelta(days=1)


class Period(NamedTuple):
    """From the first moment included to the first left out. None leaves that end open."""

    since: datetime | None
    until: datetime | None


def period_of(
    since: When | None = None,
    until: When | None = None,
    month: str | None = None,
    time_zone: str = "UTC",
    *,
    prefix: str = "",
) -> Period:
    """Read a period.

    Args:
        month: Such as `2027-01`, or `this` or `last`.
        time_zone: Of the month, and of dates and times that name none.
        prefix: What the user writes before these names, as errors should show them.
    """
    zone = zone_named(time_zone)
    if month is not None:
        if since or until:
            raise InputError(f"{prefix}month is a whole period. Leave out {prefix}since and {prefix}until.")
        return _month(month.strip().lower(), zone, prefix)
    start, end = _moment(f"{prefix}since", since, zone), _moment(f"{prefix}until", until, zone)
    if start and end and start >= end:
        raise InputError(
            f"{prefix}since is not before {prefix}until, so nothing lies between them. Widen the period."
        )
    return Period(start, end)


def zone_named(name: str) -> tzinfo:
    """Return the time zone with a name such as `Europe/Warsaw`."""
    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        hint = did_you_mean(name[:80], available_timezones())
        hint = hint if hint.startswith("Did") else "Name one as in Europe/Warsaw or America/New_York."
        raise InputError(f"'{name[:80]}' is not a time zone. {hint}") from None


def clock_changes(zone: tzinfo, first: datetime, last: datetime) -> Iterator[datetime]:
    """Yield each moment between two others at which a zone's clocks are put forward or back."""
    moment = first.astimezone(UTC).replace(minute=0, second=0, microsecond=0)
    while moment < last:
        offset = moment.astimezone(zone).utcoffset()
        if (moment + _DAY).astimezone(zone).utcoffset() == offset:
            moment += _DAY
            continue
        while moment.astimezone(zone).utcoffset() == offset:
            moment += _QUARTER_HOUR
        yield moment


def _month(words: str, zone: tzinfo, prefix: str) -> Period:
    if words in ("this", "last"):
        today = datetime.now(zone)
        months = 12 * today.year + today.month - 1 - (words == "last")
    elif (given := _MONTH.fullmatch(words)) and int(given[1]) in _YEARS:
        months = 12 * int(given[1]) + int(given[2]) - 1
    else:
        raise InputError(
            f"{prefix}month takes a month such as 2027-01, 'this' or 'last', not '{words[:80]}'."
        )
    starts = (datetime(count // 12, count % 12 + 1, 1, tzinfo=zone) for count in (months, months + 1))
    return Period(*(start.astimezone(UTC) for start in starts))


def _moment(name: str, when: When | None, zone: tzinfo) -> datetime | None:
    if when is None:
        return None
    try:
        if isinstance(when, str) and when.strip()[-1:] in set("smhdw"):
            return datetime.now(UTC) - parse_duration(when.strip())
        given = datetime.fromisoformat(when.strip()) if isinstance(when, str) else when
        moment = given if isinstance(given, datetime) else datetime.combine(given, time())
        return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)
    except (ValueError, OverflowError):
        raise InputError(
            f"{name} takes a date such as 2027-01-31, a time such as 2027-01-31T09:00+01:00, "
            f"or an age such as 7d, not '{when!s:.80}'."
        ) from None
