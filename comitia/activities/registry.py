"""Every activity that a worker registers. Importing a module registers its own."""

from collections.abc import Callable
from typing import Any

from comitia.activities.binding import IMPLEMENTATIONS, bind
from comitia.activities.services import Services
from comitia.discovery import import_all

import_all("comitia.activities")


def activities_for(services: Services) -> list[Callable[..., Any]]:
    """Return the activities of one worker."""
    return [bind(implementation, services) for implementation in IMPLEMENTATIONS]
