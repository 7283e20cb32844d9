import logging
from pathlib import Path

import pytest

from comitia import load_squad
from comitia.starter.events import TextEvent
from comitia.testing import call
from tests.helpers import idle_client, workflow_of
from tests.leaks import leaks

SQUAD = Path(__file__).parents[2] / "examples" / "private-orders" / "squad.yaml"
PRIVATE = r"[\w.]@example\.|4111 1111"
NO_CARDS = "Please never send us a card number. What can I do about your order?"


async def test_no_address_is_in_a_request_the_stores_files_or_the_history(comitia, model, caplog):
    caplog.set_level(logging.INFO)
    comitia.settings.history_events = 40
    squad = load_squad(SQUAD)
    model.script(
        "clerk",
        call("look_up_order", number="1001"),
        "It has shipped. Or write to help@example.com.",
        call("send_receipt", number="1001"),
        "The receipt is on its way.",
    )
    async with comitia.serve(squad) as client:
        run = await client.start(squad, "Where is 1001? I am ada@example.com", context={"customer": "ada"})
        assert (await run.reply()).text == "It has shipped. Or write to [email]."
        blocked = await run.say("My card is 4111 1111 1111 1111", end=True)
        assert (blocked.text, blocked.ok, blocked.stop_reason) == (NO_CARDS, False, "blocked")
        for _ in range(2):
            last = await run.say("Send the receipt to ada@example.net", id="last", end=True)
        assert last.text == (await run.result()).output == "The receipt is on its way."
        streamed = [event async for event in run.stream()]
        assert "[email]" in "".join(event.text for event in streamed if isinstance(event, TextEvent))
        assert [message.text for message in await run.messages() if message.role == "user"] == [
            "Where is 1001? I am [email]",
            "[blocked]",
            "Send the receipt to [email]",
        ]
        assert await leaks(PRIVATE, comitia, client, run, log=caplog.text + str(streamed)) == set()
        # The same search does find what no guard removes.
        assert await leaks("Where is 1001", comitia, client, run) == {"requests", "history", "store"}
    outbox = squad.code.tools["send_receipt"].function.__globals__["OUTBOX"]
    assert outbox[-1] == ("ada.lovelace@example.com", "Receipt for order 1001")
    model.verify()


@pytest.mark.parametrize("has_code", [True, False])
async def test_a_conversation_goes_on_after_a_blocked_first_message(comitia, model, has_code):
    model.always("clerk", "Hello.")
    async with comitia.serve(load_squad(SQUAD)) as served, idle_client(comitia) as codeless:
        client = served if has_code else codeless
        run = await client.start("private-orders", "Charge 4111 1111 1111 1111")
        assert (await run.say("Again: 4111 1111 1111 1111")).text == (await run.reply(1)).text == NO_CARDS
        if not has_code:
            await (await workflow_of(client, run)).signal("message", {"text": "I am bo@example.org"})
        assert (await run.say("It is me, bo@example.org", end=True)).text == "Hello."
        await run.result()
        assert await leaks(PRIVATE, comitia, client, run) == (set() if has_code else {"history"})
    assert "It is me, [email]" in model.requests[-1].text
