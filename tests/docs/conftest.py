from tests.cli.conftest import cli, project, server
from tests.workflows.conftest import memory

__all__ = ["cli", "memory", "project", "server"]
