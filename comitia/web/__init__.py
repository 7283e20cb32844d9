"""The HTTP API and the dashboard. They need the `web` extra."""

from comitia.errors import needs_extra

with needs_extra("web", "The dashboard"):
    from comitia.web.app import create_app
    from comitia.web.server import listen, run_server
    from comitia.web.site import Site

__all__ = ["Site", "create_app", "listen", "run_server"]
