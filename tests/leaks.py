"""Searches every place where a run can leave text."""

import json
import re

from tests.helpers import histories


def files_holding(folder, text):
    """Return the names of the files under a folder whose bytes hold a text."""
    return [path.name for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


async def history_bytes(client, *runs):
    found = [history for run in runs for history in await histories(client, run)]
    return b"".join(event.SerializeToString() for history in found for event in history.events)


async def leaks(pattern, comitia, client, *runs, log=""):
    """Return the places that hold a match of a regular expression."""
    places = {
        "requests": json.dumps([request.body for request in comitia.model.requests]).encode(),
        "history": await history_bytes(client, *runs),
        "log": log.encode(),
        "store": b"\0".join(p.read_bytes() for p in comitia.settings.home.rglob("*") if p.is_file()),
    }
    return {name for name, data in places.items() if re.search(pattern.encode(), data)}
