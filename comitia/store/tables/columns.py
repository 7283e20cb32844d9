"""What every table is made of."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    Column,
    DateTime,
    Dialect,
    MetaData,
    Text,
    TypeDecorator,
)

metadata = MetaData()


class Moment(TypeDecorator[datetime]):
    """A time, kept in UTC. SQLite would otherwise drop the zone."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value.astimezone(UTC).replace(tzinfo=None) if value else None

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value.replace(tzinfo=UTC) if value else None


def key(name: str, kind: Any = Text) -> Column[Any]:
    """Make a column of the primary key."""
    return Column(name, kind, primary_key=True, autoincrement=False)


def required(name: str, kind: Any = Text) -> Column[Any]:
    """Make a column that is never null."""
    return Column(name, kind, nullable=False)


def optional(name: str, kind: Any = Text) -> Column[Any]:
    """Make a column that may be null."""
    return Column(name, JSON(none_as_null=True) if kind is JSON else kind)
