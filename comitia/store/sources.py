"""Lists of the web pages behind a value. A value carries only their references."""

from collections.abc import Iterable

from sqlalchemy import Connection

from comitia.protocol.public import Source
from comitia.protocol.records import RunRef
from comitia.protocol.values import Value
from comitia.store import content

MAX_SOURCES = 1000
_QUOTES = 3


def read(db: Connection, lineage: str, refs: Iterable[str], new: Iterable[Source] = ()) -> list[Source]:
    """Return the pages of some stored lists and then the `new` ones, each once, in the order first cited."""
    stored = (Source(**data) for ref in refs for data in content.unpack(db, lineage, Value(ref=ref)))
    pages: dict[str, Source] = {}
    for source in (*stored, *new):
        page = pages.setdefault(source.url, source)
        page.quotes = list(dict.fromkeys([*page.quotes, *source.quotes]))[:_QUOTES]
    return list(pages.values())[:MAX_SOURCES]


def merge(db: Connection, run: RunRef, refs: Iterable[str], new: Iterable[Source] = ()) -> list[str]:
    """Store such pages as one list. Return its reference, or none if there are no pages."""
    pages = [source.compact() for source in read(db, run.lineage, dict.fromkeys(refs), new)]
    return [str(content.pack(db, run, pages, 0).ref)] if pages else []
