"""Replay recorded replies of the real API through runs, and check each output, next request and cost.

    python -m benchmarks.recorded_replies FOLDER

Each .json file there is a list of replies in order: an object is a whole message, and a string is a raw event
stream. A run takes replies up to one that ends its turn. What is expected is read from the recording here,
without Comitia's own readers.
"""

import argparse
import asyncio
import json
import math
import threading
from collections import deque
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path

from anthropic import AsyncAnthropic

from benchmarks.rig import rig
from comitia import Agent, Price, Squad, serve, tool
from comitia.testing import wire

MODEL = "recorded"
RATES = {
    "input_tokens": 3,
    "output_tokens": 15,
    "cache_read_input_tokens": 0.3,
    "cache_creation_input_tokens": 3.75,
}
USD_PER_SEARCH = 0.01


class Recorded(BaseHTTPRequestHandler):
    """Answers each request with the next stream, and keeps the request."""

    streams: deque[str] = deque()  # noqa: RUF012
    requests: list[dict] = []  # noqa: RUF012

    def do_POST(self) -> None:
        self.requests.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(self.streams.popleft().encode())

    def log_message(self, *arguments: object) -> None:
        pass


def as_stream(reply: dict | str) -> str:
    if isinstance(reply, str):
        return reply
    message = {"stop_details": None, **reply}
    events = [wire.opening(message), *wire.content_events(message), *wire.closing(message)]
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def as_message(reply: dict | str) -> dict:
    if isinstance(reply, dict):
        return reply
    start, *events = (json.loads(line[5:]) for line in reply.splitlines() if line.startswith("data:"))
    message, arguments = start["message"], ""
    for event in events:
        match event:
            case {"content_block": block}:
                message["content"].append(block)
            case {"delta": {"citation": citation}}:
                block["citations"] = [*(block.get("citations") or []), citation]
            case {"delta": {"partial_json": piece}}:
                arguments += piece
            case {"type": "content_block_delta", "delta": delta}:
                block.update({key: block[key] + text for key, text in delta.items() if key != "type"})
            case {"type": "content_block_stop"} if arguments:
                block["input"], arguments = json.loads(arguments), ""
            case {"type": "message_delta"}:
                message |= event["delta"] | {"usage": message["usage"] | event["usage"]}
    return message


def runs_in(path: Path) -> Iterator[list[dict | str]]:
    replies = []
    for reply in json.loads(path.read_bytes()):
        replies.append(reply)
        if as_message(reply)["stop_reason"] == "end_turn":
            yield replies
            replies = []


def searches_of(message: dict) -> int:
    return (message["usage"].get("server_tool_use") or {}).get("web_search_requests", 0)


def squad_for(messages: list[dict]) -> Squad:
    def answer(name: str = "") -> str:
        """Answer."""
        return f"About {name}"

    blocks = [block for message in messages for block in message["content"]]
    tools = [tool(answer, name=name) for name in {b["name"] for b in blocks if b["type"] == "tool_use"}]
    agent = Agent("agent", "Answer.", model=MODEL, tools=tools, web_search=max(map(searches_of, messages)))
    return Squad(name="replay", flow=agent, prices={MODEL: Price(input=3, output=15, context_window=200_000)})


async def replay(replies: list[dict | str], url: str) -> tuple[dict[str, bool], str]:
    messages = [as_message(reply) for reply in replies]
    Recorded.streams.clear()
    Recorded.requests.clear()
    Recorded.streams.extend(map(as_stream, replies))
    squad = squad_for(messages)
    async with AsyncAnthropic(base_url=url, api_key="none") as api, serve(squad, model_client=api) as client:
        result = await client.run(squad, "The question")
    last = messages[-1]["content"]
    after = max((n for n, block in enumerate(last, 1) if block["type"].endswith("_tool_result")), default=0)
    cited = {c["url"] for message in messages for b in message["content"] for c in b.get("citations") or []}
    usd = sum(m["usage"][name] * rate / 1e6 for m in messages for name, rate in RATES.items())
    usd += USD_PER_SEARCH * sum(map(searches_of, messages))
    checks = {
        "output": result.output == "".join(block.get("text", "") for block in last[after:]),
        "sources": {source.url for source in result.sources} == cited,
        "next request": len(Recorded.requests) == len(messages)
        and all(map(continues, pairwise(Recorded.requests), messages)),
        "cost": math.isclose(result.usage.usd, usd),
    }
    return (
        checks,
        f"{len(messages)} calls, {len(result.sources)} sources, {result.usage.tokens:,} tokens, ${usd:.4f}",
    )


def continues(requests: tuple[dict, dict], reply: dict) -> bool:
    """Tell whether a request has the last one's prompt, the reply as it came, and each call's result."""
    before, after = requests
    sent, *rest = after["messages"][len(before["messages"]) :]
    answered = [block["tool_use_id"] for message in rest for block in message["content"]]
    return (
        all(before.get(part) == after.get(part) for part in ("system", "tools"))
        and sent == {"role": "assistant", "content": reply["content"]}
        and answered == [block["id"] for block in reply["content"] if block["type"] == "tool_use"]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    paths = sorted(parser.parse_args().folder.glob("*.json"))
    if not paths:
        parser.error("That folder has no .json file.")
    failures = 0
    with rig(), ThreadingHTTPServer(("127.0.0.1", 0), Recorded) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for path in paths:
            for replies in runs_in(path):
                checks, facts = asyncio.run(replay(replies, f"http://127.0.0.1:{server.server_port}"))
                wrong = [name for name, is_right in checks.items() if not is_right]
                failures += bool(wrong)
                print(
                    f"{path.name}: {facts}: {'wrong ' + ', '.join(wrong) if wrong else 'right'}", flush=True
                )
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
