"""All that these tests take from Comitia's private modules. When one moves, mend its import here."""

from comitia.activities.registry import IMPLEMENTATIONS
from comitia.cli import build_app
from comitia.protocol.keys import list_input
from comitia.protocol.payload import Payload
from comitia.quality.judges import is_sampled
from comitia.stack import embedded_server
from comitia.workflows.registry import WORKFLOWS

__all__ = ["WORKFLOWS", "Payload", "activities", "build_app", "embedded_server", "is_sampled", "list_input"]


def activities():
    """Return the request's and the response's model for each activity, by name."""
    return {
        each.signature.name: (each.signature.request, each.signature.response) for each in IMPLEMENTATIONS
    }
