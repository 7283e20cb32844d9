"""Durable multi-agent workflows for Claude, on Temporal.

Names are imported at first use, so that a command or a client pays only for what it touches.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from comitia.errors import ComitiaError as ComitiaError
    from comitia.errors import InputError as InputError
    from comitia.errors import NotFoundError as NotFoundError
    from comitia.errors import UnavailableError as UnavailableError
    from comitia.protocol.failures import Fault as Fault
    from comitia.protocol.failures import RefusedError as RefusedError
    from comitia.protocol.failures import RunCancelledError as RunCancelledError
    from comitia.protocol.failures import RunFailedError as RunFailedError
    from comitia.protocol.public import Answer as Answer
    from comitia.protocol.public import Gate as Gate
    from comitia.protocol.public import Result as Result
    from comitia.protocol.public import RunState as RunState
    from comitia.protocol.usage import Usage as Usage
    from comitia.settings import Settings as Settings
    from comitia.squad import roles as roles
    from comitia.squad.agent import Agent as Agent
    from comitia.squad.agent import Recall as Recall
    from comitia.squad.assessment import Criterion as Criterion
    from comitia.squad.assessment import Judging as Judging
    from comitia.squad.assessment import ManualWork as ManualWork
    from comitia.squad.assessment import Rubric as Rubric
    from comitia.squad.base import SquadError as SquadError
    from comitia.squad.budget import Budget as Budget
    from comitia.squad.deciding import Debate as Debate
    from comitia.squad.deciding import Orchestrator as Orchestrator
    from comitia.squad.deciding import Plan as Plan
    from comitia.squad.deciding import Swarm as Swarm
    from comitia.squad.deciding import Triage as Triage
    from comitia.squad.loading.files import load_squad as load_squad
    from comitia.squad.loading.files import load_squads as load_squads
    from comitia.squad.models import Price as Price
    from comitia.squad.node import Step as Step
    from comitia.squad.patterns import Approval as Approval
    from comitia.squad.patterns import Each as Each
    from comitia.squad.patterns import Parallel as Parallel
    from comitia.squad.patterns import Pipeline as Pipeline
    from comitia.squad.patterns import Review as Review
    from comitia.squad.patterns import Route as Route
    from comitia.squad.patterns import ToolStep as ToolStep
    from comitia.squad.patterns import Vote as Vote
    from comitia.squad.references import From as From
    from comitia.squad.squad import Squad as Squad
    from comitia.squad.squad import Team as Team
    from comitia.squad.tiers import Work as Work
    from comitia.squad.tiers import by_difficulty as by_difficulty
    from comitia.squad.tiers import tier_policy as tier_policy
    from comitia.squad.tools.mcp import McpServer as McpServer
    from comitia.squad.tools.tool import ToolContext as ToolContext
    from comitia.squad.tools.tool import ToolError as ToolError
    from comitia.squad.tools.tool import deps as deps
    from comitia.squad.tools.tool import tool as tool
    from comitia.starter import Client as Client
    from comitia.starter import RunHandle as RunHandle
    from comitia.starter import connect as connect
    from comitia.starter.ingestion import ingest as ingest
    from comitia.starter.quality import evaluate as evaluate
    from comitia.starter.quality import experiment_of as experiment_of
    from comitia.starter.quality import start_comparison as start_comparison
    from comitia.starter.schedules import Schedules as Schedules
    from comitia.starter.schedules import ScheduleSummary as ScheduleSummary
    from comitia.worker import ComitiaPlugin as ComitiaPlugin
    from comitia.worker import serve as serve
    from comitia.workflows.child import ChildRun as ChildRun
    from comitia.workflows.child import run_squad as run_squad
    from comitia.workflows.child import start_squad as start_squad

_NAMES_BY_MODULE = {
    "errors": "ComitiaError InputError NotFoundError UnavailableError",
    "protocol.failures": "Fault RefusedError RunCancelledError RunFailedError",
    "protocol.public": "Gate Result RunState Answer",
    "protocol.usage": "Usage",
    "settings": "Settings",
    "squad": "roles",
    "squad.agent": "Agent Recall",
    "squad.assessment": "Judging Rubric Criterion ManualWork",
    "squad.base": "SquadError",
    "squad.budget": "Budget",
    "squad.deciding": "Debate Orchestrator Plan Swarm Triage",
    "squad.loading.files": "load_squad load_squads",
    "squad.tools.mcp": "McpServer",
    "squad.models": "Price",
    "squad.node": "Step",
    "squad.patterns": "Approval Each Parallel Pipeline Review Route ToolStep Vote",
    "squad.references": "From",
    "squad.squad": "Squad Team",
    "squad.tiers": "Work by_difficulty tier_policy",
    "squad.tools.tool": "ToolContext ToolError deps tool",
    "starter": "Client RunHandle connect",
    "starter.ingestion": "ingest",
    "starter.quality": "evaluate experiment_of start_comparison",
    "starter.schedules": "Schedules ScheduleSummary",
    "worker": "ComitiaPlugin serve",
    "workflows.child": "ChildRun run_squad start_squad",
}
_MODULES = {name: f"comitia.{module}" for module, names in _NAMES_BY_MODULE.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'comitia' has no attribute '{name}'")
        module = import_module(_MODULES[name])
        return getattr(module, name) if hasattr(module, name) else import_module(f"{_MODULES[name]}.{name}")

    def __dir__() -> list[str]:
        return __all__
