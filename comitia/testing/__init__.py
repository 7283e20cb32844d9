"""Test your squads: a scripted model behind the real API, and pytest fixtures that run them on Temporal."""

from comitia.testing.model import ScriptedModel
from comitia.testing.replies import CutStream, Disconnect, HttpError, Page, Reply, StreamError, ToolCall, call
from comitia.testing.request import Request

__all__ = [
    "CutStream",
    "Disconnect",
    "HttpError",
    "Page",
    "Reply",
    "Request",
    "ScriptedModel",
    "StreamError",
    "ToolCall",
    "call",
]
