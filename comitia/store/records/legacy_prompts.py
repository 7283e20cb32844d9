"""Recovers from the text of a prompt what version 0.1.0 did not record as data."""

import re
from html import unescape

from sqlalchemy import Connection, select

from comitia.protocol.memory import ShownPassage
from comitia.protocol.records import RunRef
from comitia.store import content
from comitia.store.tables import calls

# Memory escaped every angle bracket inside a passage.
_PASSAGE = re.compile(r'<passage number="(\d+)"(?: source="([^"]*)")?[^<>]*>\n([^<]*)\n</passage>')
_MESSAGE = re.compile(r'<((?:latest_)?message) from="user">\n(.*)\n</\1>', re.DOTALL)


def passages(text: str) -> list[ShownPassage]:
    """Return the passages in the text that a recall gave."""
    return [
        ShownPassage(number=int(number), document=unescape(source), text=unescape(words))
        for number, source, words in _PASSAGE.findall(text)
    ]


def user_message(db: Connection, run: RunRef, path: str) -> str | None:
    """Return the user's message in the turn that a step's first reply answers."""
    replied = select(calls.c.head).where(calls.c.run_id == run.run_id, calls.c.path == path)
    head = db.scalar(replied.where(calls.c.head.is_not(None)).order_by(calls.c.started_at).limit(1))
    asked = head and content.message(db, run.lineage, head).parent
    texts = content.message(db, run.lineage, asked).texts if asked else []
    return next((found[2] for text in reversed(texts) if (found := _MESSAGE.fullmatch(text))), None)
