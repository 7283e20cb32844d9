"""The promise about events: work that waits for one does not begin before it is sent."""

from tests.scenarios.log import Sent
from tests.scenarios.oracle.evidence import told


def unawaited_events(evidence):
    for event in evidence.work():
        for node in evidence.line_of(event)[:-1]:
            is_sent = any(sent.name == node.id and sent.at <= event.at for sent in evidence.all(Sent))
            if node.traits.get("waits_for") == "event" and not is_sent:
                yield f"{told(event)} came before anyone had sent the event that {node.id} waits for."
