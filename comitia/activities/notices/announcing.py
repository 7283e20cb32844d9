"""Announces an event that belongs to no one run, through the workflows that deliver a run's events."""

from contextlib import suppress
from datetime import timedelta

from temporalio import activity
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from comitia.activities.services import Services, log
from comitia.protocol.keys import limit_delivery_id
from comitia.protocol.notices import NOTICE_WORKFLOW, LimitEvent
from comitia.protocol.operations import WEBHOOK_WORKFLOW, Delivery
from comitia.protocol.records import RunRef
from comitia.protocol.wire import encode

_PATIENCE = timedelta(seconds=5)


async def announce_limit(services: Services, limit: LimitEvent) -> bool:
    """Tell the team and the webhook that a limit is nearly used up. Saying it twice is harmless.

    Returns:
        False if Temporal could not be asked to deliver it, so that a later call should try again.
    """
    settings, store = services.settings, services.store.id
    wanted = {NOTICE_WORKFLOW: None in settings.address_book, WEBHOOK_WORKFLOW: bool(settings.webhook_url)}
    workflows = [name for name, is_wanted in wanted.items() if is_wanted]
    if not activity.in_activity():
        return not workflows
    delivery = Delivery(run=RunRef(run_id="", store=store), event="limit_warning", limit=limit)
    try:
        for name in workflows:
            with suppress(WorkflowAlreadyStartedError):
                await activity.client().start_workflow(
                    name,
                    encode(delivery),
                    id=f"{limit_delivery_id(store, limit.key)}/{name}",
                    task_queue=activity.info().task_queue,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                    rpc_timeout=_PATIENCE,
                )
    except RPCError as error:
        log.warning("The limit '%s' could not be announced: %s", limit.name, error)
        return False
    return True
