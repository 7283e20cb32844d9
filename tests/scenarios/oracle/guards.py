"""The promises of guards: what one removes or blocks goes nowhere."""

import json
import re

from tests.scenarios.log import SECRET, Act, Ask, Call, Found, Stop
from tests.scenarios.oracle.evidence import told, words_in


def leaked_secrets(evidence):
    for event in (*evidence.events, *evidence.dry_events):
        if isinstance(event, Found):
            yield f"The {event.place} holds {event.secret}."
        elif isinstance(event, Call) and event.secrets:
            yield f"{told(event)} was sent {min(event.secrets)}."
        elif isinstance(event, Act | Ask):
            given = json.dumps(event.arguments if isinstance(event, Act) else [event.subject, event.prompt])
            yield from (f"{told(event)} was given {secret}." for secret in re.findall(SECRET, given))


def passed_blocks(evidence):
    blocked = {word for stop in evidence.all(Stop) for word in stop.words}
    for event in evidence.work():
        yield from (f"{told(event)} got the blocked {word}." for word in words_in(event) & blocked)
