"""Makes one follower's pieces of text add up.

A preview shows a reply as it is written, and may lag or miss it. The record then gives what is left.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from comitia.starter.events import TextEndEvent, TextEvent
from comitia.store.calls.ledger import LedgerEntry
from comitia.store.calls.live_text import Piece, RecordedText, stream_of


@dataclass
class _Shown:
    stream: str
    path: str
    length: int = 0


class TextStreams:
    """Knows how much of each call's text a follower has."""

    def __init__(self) -> None:
        self._by_call: dict[str, _Shown] = {}
        # A look at the previews may be older than the events that were read after it.
        self._ended: set[str] = set()

    def preview(self, pieces: list[Piece]) -> Iterator[TextEvent | TextEndEvent]:
        """Yield what the follower lacks of the replies that are being written."""
        for piece in pieces:
            if piece.stream in self._ended:
                continue
            yield from self._withdraw_others(piece.call_id, piece.stream)
            shown = self._by_call.setdefault(piece.call_id, _Shown(piece.stream, piece.path))
            if piece.start <= shown.length < piece.start + len(piece.text):
                start, shown.length = shown.length, piece.start + len(piece.text)
                where = {"stream": piece.stream, "path": piece.path, "agent": piece.agent}
                yield TextEvent(
                    **where, start=start, text=piece.text[start - piece.start :], reply_to=piece.reply_to
                )

    def settle(self, call: LedgerEntry, recorded: RecordedText | None) -> Iterator[TextEvent | TextEndEvent]:
        """End an attempt's stream, if the attempt has ended, with the rest of its reply."""
        if call.state == "sent":
            return
        stream = stream_of(call.call_id, call.attempt)
        if call.usage.tokens or call.state == "replied":
            # An attempt that failed for free had no text, and the next one may take its number.
            self._ended.add(stream)
        if recorded is None or not recorded.stands:
            if (shown := self._by_call.get(call.call_id)) and shown.stream == stream:
                yield self._withdraw(call.call_id)
            return
        yield from self._withdraw_others(call.call_id, stream)
        start = self._by_call.pop(call.call_id, _Shown(stream, call.path)).length
        if rest := recorded.text[start:]:
            where = {"stream": stream, "path": call.path, "agent": call.agent}
            yield TextEvent(**where, start=start, text=rest, reply_to=recorded.reply_to)
        if start or rest:
            yield TextEndEvent(stream=stream, complete=True)

    def withdraw_at(self, paths: Collection[str]) -> list[TextEndEvent]:
        """End the streams that steps have left behind, as they do when a worker dies."""
        return [self._withdraw(call) for call, shown in list(self._by_call.items()) if shown.path in paths]

    def withdraw_all(self) -> list[TextEndEvent]:
        """End every stream that is still open."""
        return [self._withdraw(call) for call in list(self._by_call)]

    def _withdraw_others(self, call_id: str, stream: str) -> Iterator[TextEndEvent]:
        if (shown := self._by_call.get(call_id)) and shown.stream != stream:
            yield self._withdraw(call_id)

    def _withdraw(self, call_id: str) -> TextEndEvent:
        stream = self._by_call.pop(call_id).stream
        self._ended.add(stream)
        return TextEndEvent(stream=stream)
