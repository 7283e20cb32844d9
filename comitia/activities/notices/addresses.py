"""Sends a notice through Apprise. An address is a secret, so no error or log line holds one."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from comitia.activities.notices.wording import Notice
from comitia.errors import InputError, UnavailableError, needs_extra
from comitia.protocol.notices import Recipient
from comitia.settings import Settings

if TYPE_CHECKING:
    from apprise import NotifyBase

_SECONDS = 10
_STATUS = re.compile(r"\berror=(\d{3})\b")

# Apprise and its HTTP client log hosts, paths and mailboxes. While we send, their lines are held back here.
_held_back: ContextVar[list[str] | None] = ContextVar("comitia_held_back", default=None)


def _is_logged(record: logging.LogRecord) -> bool:
    if (lines := _held_back.get()) is not None:
        lines.append(record.getMessage())
    return lines is None


for _name in ("apprise", "urllib3.connection", "urllib3.connectionpool", "urllib3.util.retry"):
    logging.getLogger(_name).addFilter(_is_logged)


@contextmanager
def _unlogged() -> Iterator[list[str]]:
    lines: list[str] = []
    token = _held_back.set(lines)
    try:
        yield lines
    finally:
        _held_back.reset(token)


def addresses_of(settings: Settings, people: Iterable[str | None]) -> dict[Recipient, str]:
    """Return the addresses of some people, where `None` is the team."""
    book = settings.address_book
    return {
        Recipient(person=person, position=position): address
        for person in people
        for position, address in enumerate(book.get(person, ()))
    }


def variable_of(recipient: Recipient) -> str:
    """Name the setting that holds an address."""
    return "COMITIA_NOTIFY" if recipient.person is None else "COMITIA_NOTIFY_PEOPLE"


def check_addresses(settings: Settings) -> dict[Recipient, str]:
    """Return the name of the service at every address, and send nothing.

    Raises:
        InputError: Apprise cannot read one of them.
    """
    everyone = addresses_of(settings, settings.address_book)
    with _unlogged():
        return {who: _name_of(_service(who, address)) for who, address in everyone.items()}


def send(notice: Notice, recipient: Recipient, address: str, dashboard: str) -> None:
    """Send a notice, blocking for up to ten seconds.

    Raises:
        UnavailableError: The service did not take it.
    """
    with _unlogged() as lines:
        service = _service(recipient, address)
        from apprise import Apprise

        as_markdown = service.resolve_format() == "markdown"
        with Apprise(service).notify(
            notice.body(dashboard, as_markdown=as_markdown),
            notice.title,
            body_format="markdown" if as_markdown else "text",
            timeout=_SECONDS,
        ) as result:
            if result:
                return
    status = _STATUS.search(" ".join(lines))
    what = f"answered {status[1]}" if status else "could not be reached, or refused the notice"
    raise UnavailableError(
        f"{_name_of(service)} at {recipient} {what}. Check the service, and {variable_of(recipient)}."
    )


def _service(recipient: Recipient, address: str) -> "NotifyBase":
    with needs_extra("notify", variable_of(recipient)):
        from apprise import Apprise, AppriseAsset

    # Without the mask, every message would load a picture from Apprise's own site.
    asset = AppriseAsset(app_id="Comitia", app_desc="Comitia", image_url_mask="", image_url_logo="")
    if (service := Apprise.instantiate(address, asset=asset)) is None:
        raise InputError(
            f"{variable_of(recipient)} is not valid: Apprise cannot read {recipient}. Write the URL of a "
            "Slack or Teams webhook, or one like mailtos://USER:PASSWORD@example.com?to=ana@example.com."
        )
    return service


def _name_of(service: "NotifyBase") -> str:
    return str(service.service_name)
