"""Every workflow type that a worker registers."""

from comitia.discovery import import_all
from comitia.workflows.squad_workflow import SQUAD_WORKFLOWS

import_all("comitia.workflows.patterns")

WORKFLOWS: list[type] = [
    *SQUAD_WORKFLOWS,
    *(job for module in import_all("comitia.workflows.jobs") for job in module.WORKFLOWS),
]
