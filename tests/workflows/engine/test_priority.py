"""Priority and fairness, as Temporal's own task queue applies them."""

import asyncio
import threading

import pytest

from comitia import Agent, Each, InputError, Pipeline, Squad
from comitia.testing import Reply
from tests.helpers import histories, workflow_of
from tests.processes import eventually

writer = Agent("writer", "Write.")
ITEMS = 30
FAIR = {"fair_by": "context.tenant"}


def priorities(history):
    """Return the priority of a history's workflow, and those of its activities."""
    started = history.events[0].workflow_execution_started_event_attributes.priority
    scheduled = [
        event.activity_task_scheduled_event_attributes.priority
        for event in history.events
        if event.HasField("activity_task_scheduled_event_attributes")
    ]
    return (started.priority_key, started.fairness_key), {(p.priority_key, p.fairness_key) for p in scheduled}


async def test_however_a_run_is_started_its_activities_carry_its_priority(comitia, model):
    model.always("writer", "Words.")
    comitia.settings.history_events, comitia.settings.fair_by = 1, "context.user"
    squad = Squad(name="two", flow=Pipeline(writer, writer), priority=4, fair_by="context.customer.id")
    plain, context = Squad(name="plain", flow=writer), {"customer": {"id": 7}, "user": "é" * 40}
    async with comitia.serve(squad, plain) as client:
        run = await client.start(squad, "Go.", context=context, priority=1)
        await run.result()
        first, *later = map(priorities, await histories(client, run))
        assert later and all(each == ((1, "7"), {(1, "7")}) for each in (first, *later))

        comitia.settings.history_events = 2000
        for given, expected in ((None, 1), (5, 5)):
            resumed = await client.resume(run.run_id, from_step="writer#2", priority=given)
            await resumed.result()
            assert priorities((await histories(client, resumed))[0]) == ((expected, "7"), {(expected, "7")})

        temporal = await client.connection.get()
        for name in ("two", "plain"):
            request = {"squad": name, "task": "Go.", "context": context}
            await temporal.execute_workflow(
                "Squad", request, id=run.run_id + name, task_queue=client.task_queue
            )
        raw = [
            (await histories(client, await client.handle(run.run_id + name)))[0] for name in ("two", "plain")
        ]
        assert priorities(raw[0]) == ((0, ""), {(4, "7")})
        ((_, long_key),) = priorities(raw[1])[1]
        assert 0 < len(long_key.encode()) <= 64

        for options, words in (({"priority": 0}, "priority: "), ({"fair_by": "user"}, "as in context.user")):
            with pytest.raises(InputError, match=words):
                await client.start(plain, "Go.", **options)


@pytest.mark.parametrize(("wide_options", "chat_options"), [({}, {"priority": 1}), (FAIR, FAIR), ({}, {})])
async def test_a_wide_run_does_not_hold_up_anothers_call(comitia, model, wide_options, chat_options):
    comitia.settings.max_activities = 2
    model.always("writer", Reply("Words.", hold=(released := threading.Event())))
    bulk, chat = Squad(name="bulk", flow=Each(writer, concurrency=ITEMS)), Squad(name="chat", flow=writer)

    async def has_scheduled(run, count):
        described = await (await workflow_of(client, run)).describe()
        return len(described.raw_description.pending_activities) >= count

    async with comitia.serve(bulk, chat) as client:
        wide = await client.start(bulk, "Bulk.", input=[0] * ITEMS, context={"tenant": "a"}, **wide_options)
        await model.seen("writer", 2)
        await eventually(lambda: has_scheduled(wide, ITEMS))
        talk = await client.start(chat, "Chat.", context={"tenant": "b"}, **chat_options)
        await eventually(lambda: has_scheduled(talk, 1))
        released.set()
        await asyncio.gather(wide.result(), talk.result())
    place = next(place for place, request in enumerate(model.requests) if "Chat." in request.text)
    assert (place < ITEMS / 2) == bool(chat_options)
