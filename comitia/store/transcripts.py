"""Conversations, read from the store once and then kept, so that a turn costs only what is new."""

from collections import OrderedDict

from comitia.protocol.messages import StoredMessage
from comitia.store import content
from comitia.store.database import Store

_KEPT_BYTES = 64 * 1024 * 1024
_KEPT_CONVERSATIONS = 256


class Transcripts:
    """The most recently used conversations, by lineage and head."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._kept: OrderedDict[tuple[str, str], tuple[list[StoredMessage], int]] = OrderedDict()

    async def read(self, lineage: str, head: str) -> list[StoredMessage]:
        """Return the messages that lead to a head."""
        if (lineage, head) in self._kept:
            return self._kept[lineage, head][0]
        return await self._store.read(content.conversation, lineage, head)

    def keep(self, lineage: str, messages: list[StoredMessage], size: int, replaces: str | None) -> None:
        """Keep a conversation of about `size` bytes, in place of the shorter one that it continues."""
        self._kept.pop((lineage, replaces or ""), None)
        self._kept[lineage, messages[-1].hash] = (messages, size)
        while (
            len(self._kept) > _KEPT_CONVERSATIONS
            or sum(size for _, size in self._kept.values()) > _KEPT_BYTES
        ):
            self._kept.popitem(last=False)
