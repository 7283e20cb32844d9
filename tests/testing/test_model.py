"""The scripted model, driven by the real SDK."""

import asyncio
import json
import threading
from urllib.parse import quote

import anthropic
import pytest
from pydantic import BaseModel

from comitia.testing.model import ScriptedModel
from comitia.testing.replies import CutStream, Disconnect, HttpError, Reply, StreamError, ToolCall, call

MARK = {"cache_control": {"type": "ephemeral"}}
HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
TOOL = {"name": "look", "input_schema": {"type": "object"}}
USE = {"type": "tool_use", "id": "t1", "name": "look", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "t1", "content": "found"}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def user(*content):
    return {"role": "user", "content": list(content)}


def assistant(*content):
    return {"role": "assistant", "content": list(content)}


def output(schema):
    return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}


def params(**changes):
    return {"model": "claude-haiku-5-5", "max_tokens": 100, "messages": [user(text("Hi"))], **changes}


@pytest.fixture
def scripted():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def sdk(scripted):
    headers = {"x-comitia-agent": "writer"}
    with anthropic.Anthropic(
        base_url=scripted.url, api_key="none", max_retries=0, default_headers=headers
    ) as client:
        yield client


@pytest.fixture
def streamed(sdk):
    def ask(**changes):
        with sdk.messages.stream(**params(**changes)) as stream:
            return stream.get_final_message()

    return ask


@pytest.fixture(params=["streamed", "plain"])
def ask(request, sdk, streamed):
    return streamed if request.param == "streamed" else lambda **more: sdk.messages.create(**params(**more))


def test_each_kind_of_reply_arrives_in_order_then_the_default(scripted, ask):
    class Verdict(BaseModel):
        approved: bool

    scripted.script("writer", "Żółć 🙂", {"a": 1}, Verdict(approved=True), lambda request: [request.last])
    scripted.script("*", "anyone")
    scripted.always("writer", "again")
    texts = [ask().content[0].text for _ in range(7)]
    assert texts == ["Żółć 🙂", '{"a": 1}', '{"approved":true}', '["Hi"]', "anyone", "again", "again"]
    assert all(request.completed for request in scripted.requests)
    scripted.verify()


def test_a_request_is_recorded_with_its_identity_and_bill(scripted, ask):
    scripted.always("*", "12345678")
    headers = {"x-comitia-agent": quote("作家"), "x-comitia-step": quote("a/1 b"), "x-comitia-call": "c1"}
    schema = {"type": "string"}
    messages = [user(text("Hi")), assistant(USE), user(RESULT)]
    reply = ask(extra_headers=headers, system="Be brief.", tools=[TOOL], messages=messages, **output(schema))
    [request] = scripted.requests_of("作家")
    assert (request.step, request.call_id, request.tools, request.schema) == ("a/1 b", "c1", ["look"], schema)
    assert (request.text, request.last, request.tool_results) == ("Be brief.\nHi\nfound", "found", [RESULT])
    assert reply.usage.to_dict() == request.usage
    assert reply.usage.output_tokens == scripted.billed["output_tokens"] == 2


def test_thinking_is_bound_to_what_came_before_but_not_to_cache_markers(scripted, ask):
    scripted.script("writer", Reply("Looking.", [ToolCall("look", {"q": "é"})], thinking=""), "Done.")
    first = ask(system="One.", tools=[TOOL])
    assert (first.stop_reason, first.content[2].input) == ("tool_use", {"q": "é"})
    blocks = [block.to_dict() for block in first.content]
    result = user(RESULT | {"tool_use_id": blocks[2]["id"]})
    same = {
        "system": "One.",
        "tools": [TOOL],
        "messages": [user(text("Hi", **MARK)), assistant(*blocks), result],
    }
    edited = assistant(blocks[0] | {"thinking": "x"}, *blocks[1:])
    for change in (
        {"system": "Two."},
        {"tools": [TOOL | {"description": "Reworded."}]},
        {"messages": [user(text("Ho")), assistant(*blocks), result]},
        {"messages": [user(text("Hi")), edited, result]},
    ):
        with pytest.raises(anthropic.BadRequestError, match="signature"):
            ask(**same | change)
    assert ask(**same).content[0].text == "Done."


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({"messages": [user(text("a")), assistant(USE), user(text("b"))]}, "needs one tool_result"),
        ({"messages": [user(text("a")), assistant(USE), user(RESULT, RESULT)]}, "needs one tool_result"),
        ({"messages": [user(RESULT)]}, "needs one tool_result"),
        ({"messages": [user(text("a")), assistant(USE), user(text("b"), RESULT)]}, "come first"),
        ({"messages": [user(text("a")), assistant(text("b"))]}, "assistant turn"),
        ({"messages": [user(text(" "))]}, "empty or blank"),
        ({"messages": [user()]}, "must not be empty"),
        ({"messages": [user({"type": "text"})]}, "missing"),
        ({"messages": [user(text("\ud800"))]}, "surrogate"),
        ({"messages": [user(*[text("a", **MARK)] * 4, text("b"))], **MARK}, "at most 4"),
        ({"messages": [user(text("a", **MARK), text("b", **HOUR))]}, "1h marker"),
        ({"tools": [TOOL, TOOL]}, "unique"),
        ({"tools": [TOOL | {"name": "a b"}]}, "does not match"),
        ({"tools": [TOOL | {"strict": True}]}, "additionalProperties"),
        ({"temperature": 0}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"tool_choice": {"type": "any"}}, "forced"),
        (output({"type": "array", "items": {"type": "integer", "minimum": 1}}), "minimum"),
        (output({"type": "object"}), "additionalProperties"),
        (output({"$ref": "#/$defs/a", "$defs": {"a": {"items": {"$ref": "#/$defs/a"}}}}), "recursive"),
    ],
)
def test_a_broken_rule_gets_a_400_and_fails_verify(scripted, sdk, change, rule):
    scripted.always("*", "Fine.")
    with pytest.raises(anthropic.BadRequestError, match=rule):
        sdk.post("/v1/messages", cast_to=object, content=json.dumps(params(**change)).encode())
    with pytest.raises(AssertionError, match=rule):
        scripted.verify()


def test_a_property_may_be_named_like_a_rejected_keyword(scripted, ask):
    scripted.script("writer", {"minimum": 1})
    schema = {"type": "object", "properties": {"minimum": {"type": "integer"}}, "additionalProperties": False}
    assert ask(**output(schema)).stop_reason == "end_turn"


def test_a_paused_turn_may_be_sent_back(scripted, ask):
    search = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "x"}}
    scripted.script("writer", Reply(blocks=[search], stop_reason="pause_turn"), "Done.")
    paused = ask()
    assert paused.content[0].to_dict() == search
    assert ask(messages=[user(text("Hi")), assistant(search)]).stop_reason == "end_turn"


def test_verify_names_missing_failing_and_unused_replies(scripted, ask):
    scripted.script("writer", lambda request: 1 / 0)
    scripted.script("editor", "Unused.")
    for _ in range(2):
        with pytest.raises(anthropic.BadRequestError):
            ask()
    with pytest.raises(AssertionError, match=r"(?s)ZeroDivision.*No reply.*'writer'.*'editor'"):
        scripted.verify()


def test_max_tokens_cuts_text_and_tool_calls(scripted, ask):
    scripted.script("writer", "x" * 400, call("look", q="y" * 400), Reply("abcdefgh", output_tokens=20))
    replies = [ask(max_tokens=10) for _ in range(3)]
    assert {(reply.stop_reason, reply.usage.output_tokens) for reply in replies} == {("max_tokens", 10)}
    assert [replies[0].content[0].text, replies[2].content[0].text] == ["x" * 40, "abcd"]
    assert replies[1].content[0].input == {}


def test_usage_can_be_dictated(scripted, ask):
    writes = {"cache_creation": {"ephemeral_1h_input_tokens": 7}}
    scripted.script("writer", Reply("a", input_tokens=1000, output_tokens=50, usage=writes))
    usage = ask().usage
    assert (usage.input_tokens, usage.output_tokens, usage.cache_creation_input_tokens) == (1000, 50, 7)


def test_http_errors_are_the_sdks_own(scripted, ask):
    scripted.script("writer", HttpError.overloaded(), HttpError.rate_limit(2), HttpError.spend_limit())
    with pytest.raises(anthropic.OverloadedError):
        ask()
    with pytest.raises(anthropic.RateLimitError) as limited:
        ask()
    assert limited.value.response.headers["retry-after"] == "2"
    with pytest.raises(anthropic.RateLimitError) as spent:
        ask()
    assert spent.value.error_code == "enforced_spend_limit_reached"
    assert not scripted.billed


def test_streams_break_as_real_ones_do(scripted, streamed):
    scripted.script("writer", StreamError(), CutStream("Half"), Disconnect(), Disconnect("Half"))
    with pytest.raises(anthropic.APIStatusError) as error:
        streamed()
    assert (error.value.status_code, error.value.type) == (200, "overloaded_error")
    cut = streamed()
    assert (cut.stop_reason, cut.content[0].text) == (None, "Half")
    for _ in range(2):
        with pytest.raises(anthropic.APIConnectionError):
            streamed()
    assert [bool(request.usage) for request in scripted.requests] == [True, True, False, True]
    assert not any(request.completed for request in scripted.requests)


async def test_a_held_reply_completes_only_for_a_client_that_stays(scripted, sdk, streamed, capfd):
    hold = threading.Event()
    scripted.always("writer", Reply("Slow.", hold=hold))
    with sdk.messages.stream(**params()) as abandoned:
        assert next(iter(abandoned)).type == "message_start"
    staying = asyncio.create_task(asyncio.to_thread(streamed))
    await scripted.seen("writer", 2)
    assert not staying.done()
    hold.set()
    await staying
    assert [request.completed for request in scripted.requests] == [False, True]
    assert capfd.readouterr().err == ""
    with pytest.raises(TimeoutError, match="2 of 3"):
        scripted.wait_for("writer", 3, timeout=0.01)


def split(message):
    usage, written = message.usage, message.usage.cache_creation
    lifetimes = (written.ephemeral_5m_input_tokens, written.ephemeral_1h_input_tokens)
    return (usage.input_tokens, usage.cache_read_input_tokens, *lifetimes)


def test_cache_entries_are_per_model_and_expire_by_lifetime(scripted, streamed):
    scripted.always("*", "ok")
    prompt = {"system": [text("s" * 8000, **HOUR)], "messages": [user(text("m" * 400, **MARK), text("tail"))]}
    assert split(streamed(**prompt)) == (1, 0, 100, 2000)
    for _ in range(2):
        scripted.age_cache(200)
        assert split(streamed(**prompt)) == (1, 2100, 0, 0)
    assert split(streamed(**prompt, model="claude-sonnet-5-6")) == (1, 0, 100, 2000)
    assert split(streamed(**prompt, tools=[TOOL]))[1] == 0
    scripted.age_cache(301)
    assert split(streamed(**prompt)) == (1, 2000, 100, 0)
    assert split(streamed(system="s" * 4000, **MARK)) == (1001, 0, 0, 0)


@pytest.mark.parametrize(("added", "read"), [(19, 2000), (20, 0)])
def test_the_cache_looks_back_twenty_blocks(scripted, streamed, added, read):
    scripted.always("*", "ok")
    streamed(messages=[user(text("m" * 8000))], **MARK)
    assert split(streamed(messages=[user(text("m" * 8000), *[text("more")] * added)], **MARK))[1] == read


async def test_an_entry_is_unreadable_until_its_writers_response_begins(scripted, streamed):
    may_begin = threading.Event()
    scripted.script("writer", lambda request: may_begin.wait() and "first", "second")
    prompt = {"system": "s" * 8000, **MARK}
    first = asyncio.create_task(asyncio.to_thread(streamed, **prompt))
    await scripted.seen("writer")
    second = streamed(**prompt)
    may_begin.set()
    assert split(second) == split(await first) == (0, 0, 2001, 0)


def test_media_is_counted_flat(sdk):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "A" * 99_000}}
    counted = sdk.messages.count_tokens(model="claude-haiku-5-5", messages=[user(image, text("12345678"))])
    assert counted.input_tokens == 1502


def test_batches_are_answered_held_cancelled_and_expired(scripted, sdk):
    def submit():
        entries = [{"custom_id": name, "params": params(metadata={"user_id": name})} for name in "ab"]
        return sdk.messages.batches.create(requests=entries).id

    def outcomes(batch_id):
        return {line.custom_id: line.result.type for line in sdk.messages.batches.results(batch_id)}

    scripted.script("a", "Yes.")
    scripted.script("b", HttpError.overloaded())
    scripted.hold_batches()
    answered, cancelled = submit(), submit()
    assert sdk.messages.batches.retrieve(answered).processing_status == "in_progress"
    assert sdk.messages.batches.cancel(cancelled).processing_status == "canceling"
    scripted.release_batches()
    scripted.hold_batches()
    expired = submit()
    scripted.release_batches(expire=True)

    assert outcomes(answered) == {"a": "succeeded", "b": "errored"}
    assert outcomes(cancelled) == {"a": "canceled", "b": "canceled"}
    assert outcomes(expired) == {"a": "expired", "b": "expired"}
    assert [batch.id for batch in sdk.messages.batches.list(limit=2)] == [expired, cancelled, answered]
    assert scripted.requests_of("a")[0].usage["service_tier"] == "batch"
    scripted.verify()


def test_without_recording_only_counters_grow():
    with ScriptedModel(record=False) as model, anthropic.Anthropic(base_url=model.url, api_key="x") as client:
        model.always("*", "ok")
        client.messages.create(**params())
    assert (model.requests, model.counts.total(), model.billed["input_tokens"]) == ([], 1, 1)


def test_each_model_can_count_in_its_own_way(scripted, sdk):
    scripted.always("*", "x" * 40)
    scripted.tokenize(1, model="dense")
    scripted.tokenize(lambda text: text.count("x") // 10, model="sparse")
    asked = {"messages": [{"role": "user", "content": "x" * 80}]}
    for name, expected in {"dense": (80, 40), "sparse": (8, 4), "other": (20, 10)}.items():
        usage = sdk.messages.create(model=name, max_tokens=100, **asked).usage
        assert (usage.input_tokens, usage.output_tokens) == expected
        assert sdk.messages.count_tokens(model=name, **asked).input_tokens == usage.input_tokens
    with pytest.raises(ValueError, match="above zero"):
        scripted.tokenize(0)
