"""The activities that find whom an event concerns, and tell each of them."""

import asyncio
from contextvars import copy_context

from sqlalchemy import Connection
from temporalio.exceptions import ApplicationError

from comitia.activities.notices import wording
from comitia.activities.notices.addresses import addresses_of, send, variable_of
from comitia.activities.registration import implements
from comitia.activities.services import Services, log
from comitia.errors import ComitiaError
from comitia.protocol.manifest import Hook, Manifest
from comitia.protocol.notices import NOTICE_WORKFLOW, Recipient, Recipients
from comitia.protocol.operations import LIST_RECIPIENTS, SEND_NOTICE, Delivery
from comitia.protocol.public import Gate
from comitia.protocol.records import Nothing
from comitia.squad.squad import Squad
from comitia.store.records import inbox, runs

_FAILED = "NoticeFailed"


def notices(services: Services, squad: Squad, manifest: Manifest) -> Hook | None:
    """Tell people about the runs that people started, and not about those that judge or compare them."""
    if not services.settings.address_book or manifest.purpose != "work":
        return None
    return Hook(
        workflow=NOTICE_WORKFLOW, events=["approval_requested", "approval_escalated", "run_failed"], wait=True
    )


def _waiting_gate(db: Connection, delivery: Delivery) -> Gate | None:
    found = inbox.of_run(db, delivery.run.run_id, delivery.approval_id) if delivery.approval_id else []
    return found[0] if found and found[0].status == "pending" else None


def _has_decided(gate: Gate, person: str | None) -> bool:
    return any(decision.by == person for decision in gate.decisions)


def _notice(db: Connection, delivery: Delivery, person: str | None, content: bool) -> wording.Notice | None:
    """Word an event as things stand now. Nothing is said of a gate that no longer needs the reader."""
    if delivery.limit:
        return wording.of_limit(delivery.limit)
    if (run := runs.get(db, delivery.run.run_id)) is None:
        return None
    if delivery.approval_id is None:
        return wording.of_failure(run, with_content=content)
    if (gate := _waiting_gate(db, delivery)) is None or _has_decided(gate, person):
        return None
    is_escalation = delivery.event == "approval_escalated"
    return wording.of_gate(run, gate, is_escalation=is_escalation, with_content=content)


@implements(LIST_RECIPIENTS)
async def list_recipients(services: Services, delivery: Delivery) -> Recipients:
    """Return the team's addresses, and those of the people whom a gate names. Each comes once."""
    if not (book := services.settings.address_book):
        raise _failure("This worker has no COMITIA_NOTIFY or COMITIA_NOTIFY_PEOPLE. Set them on every one.")
    gate = await services.store.read(_waiting_gate, delivery)
    named = dict.fromkeys([*gate.approvers, *delivery.people] if gate else [])
    if unknown := [person for person in named if person not in book]:
        # With no people listed at all, the team's addresses are all that was wanted.
        report = log.warning if book.keys() - {None} else log.debug
        report("COMITIA_NOTIFY_PEOPLE has no address for %s", ", ".join(map(repr, unknown[:20])))
    people = [person for person in named if gate and not _has_decided(gate, person)]
    distinct: dict[str, Recipient] = {}
    for recipient, address in addresses_of(services.settings, [None, *people]).items():
        distinct.setdefault(address, recipient)
    return Recipients(items=list(distinct.values()))


@implements(SEND_NOTICE)
async def send_notice(services: Services, delivery: Delivery) -> Nothing:
    """Send one event to one address."""
    settings, recipient = services.settings, delivery.recipient or Recipient()
    notice = await services.store.read(_notice, delivery, recipient.person, settings.notify_content)
    if notice is None:
        return Nothing()
    if (address := addresses_of(settings, [recipient.person]).get(recipient)) is None:
        raise _failure(f"This worker has no {recipient}. Give every one the same {variable_of(recipient)}.")
    try:
        # A service that hangs must not use up the few threads that the store's reads share.
        await asyncio.get_running_loop().run_in_executor(
            services.tool_threads, copy_context().run, send, notice, recipient, address, settings.dashboard
        )
    except ComitiaError as error:
        raise _failure(str(error)) from None
    return Nothing()


def _failure(message: str) -> ApplicationError:
    log.warning("%s", message)
    return ApplicationError(message, type=_FAILED)
