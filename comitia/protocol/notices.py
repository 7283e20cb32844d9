"""Requests that tell people what needs them. None holds an address: those stay on the worker."""

from pydantic import ConfigDict, Field

from comitia.protocol.payload import Payload

NOTICE_WORKFLOW = "ComitiaNotice"


class Recipient(Payload):
    """One of a person's addresses, or with no `person` one of the team's.

    It is known by its position, so a retry goes to an address that was corrected in the meantime.
    """

    model_config = ConfigDict(frozen=True)

    person: str | None = None
    position: int = 0

    def __str__(self) -> str:
        return f"address {self.position + 1} of {'the team' if self.person is None else repr(self.person)}"


class Recipients(Payload):
    """Everyone whom an event concerns."""

    items: list[Recipient] = Field(default_factory=list)


class LimitEvent(Payload):
    """A limit across runs is nearly used up.

    Attributes:
        key: The same for every report of this pot in this period, and for no other.
        pot: The value of the limit's `by`, if it has one.
        period: Such as `2027-01`.
        used: By measure, such as `usd`. `caps` has the same keys.
    """

    key: str
    name: str
    pot: str | None = None
    period: str | None = None
    used: dict[str, float]
    caps: dict[str, float]
