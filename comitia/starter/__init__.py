"""The Python client: start, follow, steer and read runs. It never imports the model SDK."""

from comitia.starter.client import Client, connect
from comitia.starter.handle import RunHandle

__all__ = ["Client", "RunHandle", "connect"]
