"""Every workflow type that a worker registers."""

from comitia.workflows.jobs.comparing import Compare
from comitia.workflows.jobs.deliveries import Notices, Trace, Webhook
from comitia.workflows.jobs.judging import Evaluate, Sample
from comitia.workflows.jobs.memory import Archive, Ingest
from comitia.workflows.patterns import registry as patterns
from comitia.workflows.squad_workflow import SQUAD_WORKFLOWS

__all__ = ["WORKFLOWS", "patterns"]

WORKFLOWS: list[type] = [
    *SQUAD_WORKFLOWS,
    Compare,
    Webhook,
    Notices,
    Trace,
    Evaluate,
    Sample,
    Ingest,
    Archive,
]
