"""The period that a list or a report covers."""

from datetime import datetime
from typing import Annotated

from fastapi import Depends, Query
from pydantic import AfterValidator

from comitia.protocol.periods import Period, period_of


def _in_range(moment: datetime) -> datetime:
    if not 1970 <= moment.year < 9999:
        raise ValueError("Give a year from 1970 to 9998")
    return moment


Moment = Annotated[datetime, AfterValidator(_in_range)]
TimeZone = Annotated[
    str, Query(max_length=80, description="Of months, days and times that name none, such as Europe/Warsaw.")
]


async def _period(
    since: Annotated[Moment | None, Query(description="The first moment included.")] = None,
    until: Annotated[Moment | None, Query(description="The first moment left out.")] = None,
    month: Annotated[str | None, Query(max_length=20, description="2027-01, `this` or `last`.")] = None,
    time_zone: TimeZone = "UTC",
) -> Period:
    return period_of(since, until, month, time_zone)


During = Annotated[Period, Depends(_period)]
