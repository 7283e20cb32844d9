"""Builds a worker: alone, beside a client, on demand, or as a plugin in an application's own."""

from typing import TYPE_CHECKING

from comitia.lazy_exports import lazy_exports

if TYPE_CHECKING:
    from comitia.worker.plugin import ComitiaPlugin as ComitiaPlugin
    from comitia.worker.serving import serve as serve
else:
    __all__, __getattr__, __dir__ = lazy_exports(__name__)
