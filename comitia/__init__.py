"""Durable multi-agent workflows for Claude, on Temporal.

Names are imported at first use, so that a command or a client pays only for what it touches.
"""

from typing import TYPE_CHECKING

from comitia.lazy_exports import lazy_exports

if TYPE_CHECKING:
    from comitia.errors import ComitiaError as ComitiaError
    from comitia.errors import InputError as InputError
    from comitia.errors import NotFoundError as NotFoundError
    from comitia.errors import UnavailableError as UnavailableError
    from comitia.protocol.comparing import Case as Case
    from comitia.protocol.comparing import ComparisonProgress as ComparisonProgress
    from comitia.protocol.comparing import Experiment as Experiment
    from comitia.protocol.failures import Fault as Fault
    from comitia.protocol.failures import RefusedError as RefusedError
    from comitia.protocol.failures import RunCancelledError as RunCancelledError
    from comitia.protocol.failures import RunFailedError as RunFailedError
    from comitia.protocol.memory import IngestionProgress as IngestionProgress
    from comitia.protocol.memory import Unread as Unread
    from comitia.protocol.public import Answer as Answer
    from comitia.protocol.public import DecisionRecord as DecisionRecord
    from comitia.protocol.public import Failure as Failure
    from comitia.protocol.public import Gate as Gate
    from comitia.protocol.public import Outage as Outage
    from comitia.protocol.public import Refusal as Refusal
    from comitia.protocol.public import Result as Result
    from comitia.protocol.public import RunInput as RunInput
    from comitia.protocol.public import RunState as RunState
    from comitia.protocol.public import Source as Source
    from comitia.protocol.public import StepState as StepState
    from comitia.protocol.public import StoredFile as StoredFile
    from comitia.protocol.scores import Evaluation as Evaluation
    from comitia.protocol.scores import Score as Score
    from comitia.protocol.usage import RunUsage as RunUsage
    from comitia.protocol.usage import Usage as Usage
    from comitia.quality.comparison import Attempt as Attempt
    from comitia.quality.comparison import Comparison as Comparison
    from comitia.quality.comparison import Measure as Measure
    from comitia.quality.comparison import Pair as Pair
    from comitia.settings import Settings as Settings
    from comitia.squad import roles as roles
    from comitia.squad.agent import Agent as Agent
    from comitia.squad.agent import Recall as Recall
    from comitia.squad.agent import RequestSettings as RequestSettings
    from comitia.squad.assessment import Criterion as Criterion
    from comitia.squad.assessment import Judging as Judging
    from comitia.squad.assessment import ManualWork as ManualWork
    from comitia.squad.assessment import Rubric as Rubric
    from comitia.squad.base import Problem as Problem
    from comitia.squad.base import SquadError as SquadError
    from comitia.squad.budget import Budget as Budget
    from comitia.squad.call_range import CallRange as CallRange
    from comitia.squad.child_role import ChildRole as ChildRole
    from comitia.squad.loading.files import load_squad as load_squad
    from comitia.squad.loading.files import load_squads as load_squads
    from comitia.squad.models import Price as Price
    from comitia.squad.node import Node as Node
    from comitia.squad.node import Step as Step
    from comitia.squad.patterns import Approval as Approval
    from comitia.squad.patterns import Debate as Debate
    from comitia.squad.patterns import Each as Each
    from comitia.squad.patterns import Orchestrator as Orchestrator
    from comitia.squad.patterns import Parallel as Parallel
    from comitia.squad.patterns import Pipeline as Pipeline
    from comitia.squad.patterns import Plan as Plan
    from comitia.squad.patterns import Question as Question
    from comitia.squad.patterns import Review as Review
    from comitia.squad.patterns import Route as Route
    from comitia.squad.patterns import Swarm as Swarm
    from comitia.squad.patterns import ToolStep as ToolStep
    from comitia.squad.patterns import Triage as Triage
    from comitia.squad.patterns import Vote as Vote
    from comitia.squad.people import Asking as Asking
    from comitia.squad.references import From as From
    from comitia.squad.shapes import StaticShape as StaticShape
    from comitia.squad.squad import Squad as Squad
    from comitia.squad.tiers import TierPolicy as TierPolicy
    from comitia.squad.tiers import Work as Work
    from comitia.squad.tiers import by_difficulty as by_difficulty
    from comitia.squad.tiers import tier_policy as tier_policy
    from comitia.squad.tools.files import File as File
    from comitia.squad.tools.mcp import McpServer as McpServer
    from comitia.squad.tools.tool import Deps as Deps
    from comitia.squad.tools.tool import Tool as Tool
    from comitia.squad.tools.tool import ToolContext as ToolContext
    from comitia.squad.tools.tool import ToolError as ToolError
    from comitia.squad.tools.tool import deps as deps
    from comitia.squad.tools.tool import tool as tool
    from comitia.squad.tree import Team as Team
    from comitia.starter import Client as Client
    from comitia.starter import RunHandle as RunHandle
    from comitia.starter import connect as connect
    from comitia.starter.ingestion import Ingestion as Ingestion
    from comitia.starter.ingestion import ingest as ingest
    from comitia.starter.quality import ComparisonHandle as ComparisonHandle
    from comitia.starter.quality import evaluate as evaluate
    from comitia.starter.quality import experiment_of as experiment_of
    from comitia.starter.quality import start_comparison as start_comparison
    from comitia.starter.schedules import Schedules as Schedules
    from comitia.starter.schedules import ScheduleSummary as ScheduleSummary
    from comitia.store.calls.ledger import LedgerEntry as LedgerEntry
    from comitia.store.records.reading import GateReport as GateReport
    from comitia.store.records.reading import RunReport as RunReport
    from comitia.store.records.reading import StatusChange as StatusChange
    from comitia.store.records.reading import StepReport as StepReport
    from comitia.store.records.reading import ToolReport as ToolReport
    from comitia.store.records.runs import RunSummary as RunSummary
    from comitia.worker.plugin import ComitiaPlugin as ComitiaPlugin
    from comitia.worker.serving import serve as serve
    from comitia.workflows.child import ChildRun as ChildRun
    from comitia.workflows.child import run_squad as run_squad
    from comitia.workflows.child import start_squad as start_squad
else:
    __all__, __getattr__, __dir__ = lazy_exports(__name__)
