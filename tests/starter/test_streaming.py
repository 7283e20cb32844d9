import asyncio
import random
import threading
from collections import defaultdict
from contextlib import aclosing
from datetime import timedelta
from types import SimpleNamespace

import pytest

from comitia import Agent, Approval, Chat, InputError, Parallel, Pipeline, Usage, tool
from comitia.activities.model import live_text
from comitia.starter import watching
from comitia.starter.text_streams import TextStreams
from comitia.store.calls.live_text import Piece, RecordedText, stream_of
from comitia.store.records import retention
from comitia.testing import Reply, StreamError, ToolCall, call
from tests.workflows.patterns.helpers import agents, squad

slow, quick, desk = agents("slow quick desk")
LONG = " ".join(f"Gęś 🙂 {number}" for number in range(30))


def texts(events):
    """Put the pieces together as a client would, and return the texts that stand."""
    streams, whole = defaultdict(str), []
    for event in events:
        if event.kind == "text":
            assert event.start == len(streams[event.stream])
            streams[event.stream] += event.text
        elif event.kind == "text_end":
            text = streams.pop(event.stream)
            whole += [text] * event.complete
    assert not streams
    return whole


async def all_of(stream):
    return [event async for event in stream]


@pytest.mark.usefixtures("either_store")
async def test_text_adds_up_and_a_reconnect_at_any_point_loses_no_numbered_event(comitia, model, monkeypatch):
    monkeypatch.setattr(live_text, "_ROW_CHARACTERS", 40)
    team, held = squad(Pipeline(Parallel(slow, quick), Approval())), threading.Event()
    model.script("slow", StreamError(text="A false start"), Reply(LONG, pace=0.004, hold=held))
    model.script("quick", Reply("Cut sho", stop_reason="max_tokens"), Reply("At once", thinking="Private."))
    async with comitia.serve(team) as client:
        run = await client.start(team, "Write")
        others = asyncio.gather(*(all_of(run.stream()) for _ in range(3)))
        live = []
        async for event in run.stream():
            live.append(event)
            if event.kind == "text" and event.agent == "slow" and event.start > 100:
                held.set()
            elif event.kind == "gate" and event.gate.status == "pending":
                assert event.gate.subject == {"slow": LONG, "quick": "At once"}
                await run.approve(event.gate.id, by="ana")
        numbered = [event for event in live if event.number]
        assert [event.number for event in numbered] == list(range(1, len(numbered) + 1))
        for events in (live, *await others, await all_of(run.stream())):
            assert sorted(texts(events)) == ["At once", LONG]
            assert [event for event in events if event.number] == numbered
            assert (events[-1].kind, events[-1].status, events[-1].ok) == ("end", "completed", True)
        for last in range(len(numbered) + 1):
            assert await all_of(run.stream(after=last, text=False)) == [*numbered[last:], live[-1]]
    assert {event.kind for event in numbered} == {"status", "step", "gate", "call"}
    assert not watching._pollers


async def test_a_reply_is_streamed_without_what_is_not_said_to_its_sender(comitia, model):
    @tool(approval=True)
    def refund() -> str:
        """Refund."""
        return "Paid"

    chat = squad(Chat(Agent("desk", "Be desk.", tools=[refund], compact_at=1000)))
    checking = Reply(note="Let me see.", calls=[ToolCall("refund")], pace=0.03)
    model.script(
        "desk", Reply("Hello there", pace=0.05), "Words. " * 700, checking, call("refund"), "Refunded"
    )
    model.always("summariser", "A PRIVATE SUMMARY")
    async with comitia.serve(chat) as client:
        run = await client.start(chat, "Hi")
        first = await all_of(run.stream_reply())
        await run.post("Say much")
        third = []
        async for event in run.stream_reply(number := await run.post("Refund me")):
            third.append(event)
            if event.kind == "gate" and event.gate.status == "pending":
                await run.approve(event.gate.id, by="ana")
        again = await all_of(run.stream_reply(number))
        await run.say(end=True)
        everything = await all_of(run.stream())
    assert (texts(first), first[-1].message.text) == (["Hello there"], "Hello there")
    assert texts(third) == ["Let me see.\n\n", "Refunded"]
    assert (texts(again), again[-1]) == (["Refunded"], third[-1])
    assert {event.reply_to for event in everything if event.kind == "text" and "PRIV" in event.text} == {None}
    said = [(e.message.number, e.message.role) for e in everything if e.kind == "message"]
    assert sorted(said) == [(number, role) for number in (1, 2, 3, 4) for role in ("assistant", "user")]


async def test_a_run_is_found_at_once_and_its_stream_ends_however_it_does(comitia, model, monkeypatch):
    model.script("desk", Reply("Never finished", hold=threading.Event()))
    async with comitia.serve(team := squad(desk)) as client:
        queued = await client.start(team, "Hi", task_queue="nobody")
        assert (await (await client.handle(queued.run_id)).state()).status == "pending"
        await queued.cancel(force=True)
        assert [event.status for event in await all_of(queued.stream())] == ["cancelled"]
        [refused] = await all_of((await client.start("unknown", "Hi")).stream())
        assert (refused.status, refused.error.kind) == ("failed", "BadInput")
        monkeypatch.setattr(retention, "UNCLAIMED_FILE_AGE", timedelta())
        assert retention.prune(client.store, timedelta()).rows == {"api_starts": 2}
        run, events = await client.start(team, "Hi"), []
        async with aclosing(run.stream()) as stream:
            async for event in stream:
                events.append(event)
                if event.kind == "text" and not event.start:
                    await run.cancel()
        with pytest.raises(InputError, match="'after' is -1"):
            run.stream(after=-1)
    assert (texts(events), events[-1].status) == ([], "cancelled")


def test_pieces_add_up_whatever_the_previews_have_shown():
    for seed in range(500):
        events, text = drawn_call(seed)
        assert texts(events) == [text], seed


def drawn_call(seed):
    """Attempts die or fail, and a follower's looks at their rows are few, late and out of date."""
    chance, streams, events, looks = random.Random(seed), TextStreams(), [], []
    attempts = chance.randint(1, 3)
    for attempt in range(1, attempts + 1):
        text = "".join(chance.choices("ab ż", k=chance.randint(1, 30)))
        for written in sorted(chance.choices(range(1, len(text) + 1), k=chance.randint(0, 4))):
            rows = [(start, text[:written][start : start + 7]) for start in range(0, written, 7)]
            looks.append([Piece("r", stream_of("c", attempt), at, "c", "p", "a", row) for at, row in rows])
            events += streams.preview(chance.choice(looks[-2:]))
        state = "replied" if attempt == attempts else chance.choice(["sent", "failed"])
        entry = {"call_id": "c", "attempt": attempt, "path": "p", "agent": "a", "state": state}
        recorded = RecordedText(True, text) if state == "replied" else None
        events += streams.settle(SimpleNamespace(**entry, usage=Usage(output_tokens=1)), recorded)
    events += streams.preview(chance.choice(looks or [[]]))
    return [*events, *streams.withdraw_all()], text
