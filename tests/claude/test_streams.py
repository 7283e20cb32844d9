import pytest
from anthropic import AsyncAnthropic

from comitia.claude.attempts import ModelAttempt
from comitia.claude.errors import AttemptFailedError
from comitia.protocol.calls import ModelCall
from comitia.testing import Page, Reply, call, wire

CALL = ModelCall(
    id="c", path="a", agent="a", model="m", max_tokens=100, input_bound=50, web_search=1, rereads=True
)
BODY = {"model": "m", "max_tokens": 100, "messages": [{"role": "user", "content": "Hi"}]}


async def test_notes_are_live_text_and_the_clients_own_betas_are_kept(model):
    model.script("*", Reply(calls=call("look").calls, thinking="PRIVATE", note="Looking."))
    body, shown = BODY | {"thinking": {"type": "adaptive", "display": "updates"}}, []
    async with AsyncAnthropic(
        base_url=model.url, api_key="k", default_headers={"anthropic-beta": "own"}
    ) as client:
        await ModelAttempt(CALL).complete(client, body, {}, shown.append)
    assert "".join(shown).strip() == "Looking."
    assert model.requests[0].headers["anthropic-beta"].startswith("own,")


async def test_a_stream_that_breaks_after_a_search_is_charged_its_reservation(model, monkeypatch):
    monkeypatch.setattr(wire, "closing", lambda _: [{"type": "ping"}])
    model.script("*", Reply("Found", pages=[Page("https://example.com")]))
    async with AsyncAnthropic(base_url=model.url, api_key="k") as client:
        with pytest.raises(AttemptFailedError) as failed:
            await ModelAttempt(CALL).complete(client, BODY, {}, None)
    assert (failed.value.usage.prompt_tokens, failed.value.usage.web_searches) == (24_100, 1)
