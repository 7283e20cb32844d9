"""Builds a worker: alone, beside a client in one process, or as a plugin in an application's own."""

from comitia.worker.plugin import ComitiaPlugin
from comitia.worker.serving import serve

__all__ = ["ComitiaPlugin", "serve"]
