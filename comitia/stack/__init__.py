"""The embedded stack: one Temporal dev server for each home, alive while any command needs it."""

from comitia.stack.binary import temporal_binary
from comitia.stack.dev_server import DevServer, free_port
from comitia.stack.embedded import embedded_server, kept_up, running_server
from comitia.stack.folder import Server, prepare_home

__all__ = [
    "DevServer",
    "Server",
    "embedded_server",
    "free_port",
    "kept_up",
    "prepare_home",
    "running_server",
    "temporal_binary",
]
