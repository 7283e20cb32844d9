"""The person in a life's chat, who sends some messages twice, and who follows the run as it is streamed."""

import asyncio
import random
from collections import defaultdict
from contextlib import suppress

from temporalio.service import RPCError

from comitia import ComitiaError
from tests.scenarios.log import History, Said, Streamed, run_key

_PATIENCE_SECONDS = 30


class Talker:
    """Talks to one run. What was said to the runs before it is in the world's log."""

    def __init__(self, world, run):
        self.world, self.run, self.key = world, run, run_key(run.run_id)
        self._has_chat = any(node.kind == "chat" for node in world.life.tree.walk())
        self._rng = random.Random(repr((world.life.seed, len(world.log))))
        self._following = asyncio.create_task(self._follow()) if self._has_chat else None

    async def talk(self):
        """Send the next message, without waiting for the last reply. With none left, end the conversation."""
        if not self._has_chat:
            return
        sent = list(dict.fromkeys(event.text for event in self.world.log if isinstance(event, Said)))
        with suppress(ComitiaError, RPCError, TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                if sent and self._rng.random() < 0.3:
                    await self._post(self._rng.choice(sent))
                if len(sent) < self.world.life.messages:
                    await self._post(f"said-{len(sent) + 1}")
                elif (await self.run.recorded_state()).listening:
                    await self.run.post(end=True)

    async def _post(self, text):
        self.world.log.append(said := Said(run=self.key, text=text))
        said.number = await self.run.post(text, id=text)

    async def _follow(self):
        texts = defaultdict(str)
        with suppress(ComitiaError):
            async for event in self.run.stream():
                if event.kind == "text" and event.reply_to:
                    texts[event.stream] += event.text
                elif event.kind == "text_end" and event.complete and event.stream in texts:
                    self.world.log.append(Streamed(run=self.key, text=texts[event.stream]))

    async def note_end(self):
        if not self._following:
            return
        await asyncio.wait_for(self._following, _PATIENCE_SECONDS)
        messages = await self.run.messages()
        said = {each.number: each.text for each in messages if each.role == "user"}
        replies = [each for each in messages if each.role == "assistant" and each.status == "answered"]
        self.world.log.append(History(run=self.key, said=said, replies={r.number: r.text for r in replies}))
