"""How long text takes from the model to a Python client, with many chats at once.

python -m benchmarks.streaming [--chats 50] [--turns 4] [--pieces 120] [--rate 20] [--think 1]
"""

import argparse
import asyncio
import json
import os
import random
import re
import time
from statistics import median, quantiles

from benchmarks.rig import rig
from comitia import connect

TARGET_MS = 150
SQUAD = {"name": "chat", "agents": {"desk": {"instructions": "Help."}}, "flow": {"chat": "desk"}}


def sse(kind: str, **fields: object) -> bytes:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


async def be_the_model(pieces: int, rate: float, think: float) -> None:
    """Answer every request with pieces of text, each of which is the time at which it is sent."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        head = await reader.readuntil(b"\r\n\r\n")
        body = json.loads(await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1])))
        await asyncio.sleep(think)
        message = {"id": "msg", "type": "message", "role": "assistant", "model": body["model"], "content": []}
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n")
        writer.write(
            sse("message_start", message=message | {"usage": {"input_tokens": 50, "output_tokens": 1}})
        )
        writer.write(sse("content_block_start", index=0, content_block={"type": "text", "text": ""}))
        for _ in range(pieces):
            await asyncio.sleep(1 / rate)
            delta = {"type": "text_delta", "text": f"{time.time():.4f} "}
            writer.write(sse("content_block_delta", index=0, delta=delta))
        writer.write(sse("content_block_stop", index=0))
        writer.write(sse("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": pieces}))
        writer.write(sse("message_stop"))
        writer.close()

    server = await asyncio.start_server(answer, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


async def hold_chat(client, turns: int, pieces: int, pause: float) -> list[list[float]]:
    """Return, for each reply, how many milliseconds each of its pieces took."""
    await asyncio.sleep(pause)
    run = await client.start("chat", "Hello")
    replies, written = [[]], ""
    async for event in run.stream():
        if event.kind == "text":
            written += event.text
            replies[-1] += [1000 * (time.time() - float(sent)) for sent in event.text.split()]
        elif event.kind == "message" and event.message.role == "assistant":
            assert (written, len(replies[-1])) == (event.message.text, pieces), "The pieces do not add up."
            if len(replies) < turns:
                replies, written = [*replies, []], ""
                await run.post("Go on", end=len(replies) == turns)
            elif turns == 1:
                await run.cancel()
    return replies


async def main(options: argparse.Namespace) -> None:
    with rig() as bench:
        shape = [f"--{name}={getattr(options, name)}" for name in ("pieces", "rate", "think")]
        model = bench.spawn("-m", "benchmarks.streaming", "--be-the-model", *shape)
        os.environ["ANTHROPIC_BASE_URL"] = f"http://127.0.0.1:{bench.line_from(model).strip()}"
        bench.worker(bench.write("chat.json", json.dumps(SQUAD)))
        turn, chance = options.think + options.pieces / options.rate, random.Random(0)
        async with connect() as client:
            await hold_chat(client, 1, options.pieces, 0)
            chats = await asyncio.gather(
                *(
                    hold_chat(client, options.turns, options.pieces, chance.uniform(0, turn))
                    for _ in range(options.chats)
                )
            )
    replies = [reply for chat in chats for reply in chat]
    print(f"{options.chats} chats, {len(replies)} replies. The pieces of each added up to its message.")
    print("Pieces      Count   Median    95th")
    rows = {
        "All": [delay for reply in replies for delay in reply],
        "The first": [reply[0] for reply in replies],
        "The last": [reply[-1] for reply in replies],
    }
    for name, delays in rows.items():
        print(f"{name:<10}{len(delays):>7}{median(delays):>6.0f} ms{quantiles(delays, n=20)[-1]:>5.0f} ms")
    print(f"The target is {TARGET_MS} ms at the median of all.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chats", type=int, default=50)
    parser.add_argument("--turns", type=int, default=4, help="replies in each chat")
    parser.add_argument("--pieces", type=int, default=120, help="pieces of text in each reply")
    parser.add_argument("--rate", type=float, default=20, help="pieces a second in each reply")
    parser.add_argument("--think", type=float, default=1, help="seconds before a reply begins")
    parser.add_argument("--be-the-model", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    asyncio.run(be_the_model(given.pieces, given.rate, given.think) if given.be_the_model else main(given))
