"""Serves a site over HTTP."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from comitia.errors import InputError
from comitia.web.app import create_app
from comitia.web.site import Site


def listen(host: str, port: int) -> socket.socket:
    """Take a port, so that a busy one is reported before anything slow starts."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Try another --port."
        ) from None
    # Connections inherit it. Without it, each response's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to the caller, who has a worker to drain as well."""
        yield


async def run_server(site: Site, listener: socket.socket) -> None:
    """Answer requests until `site.stopping` is set."""
    config = uvicorn.Config(
        create_app(site),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=5,
    )
    server = _Server(config)
    stopping = asyncio.create_task(site.stopping.wait())
    stopping.add_done_callback(lambda _: setattr(server, "should_exit", True))
    try:
        await server.serve([listener])
    finally:
        stopping.cancel()
        await site.close()
