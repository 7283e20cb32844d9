"""The model of each pattern. The function that runs it is in `workflows/patterns/`."""

from comitia.squad.node import register
from comitia.squad.patterns.actions import Approval as Approval
from comitia.squad.patterns.actions import Question as Question
from comitia.squad.patterns.actions import ToolStep as ToolStep
from comitia.squad.patterns.delegation import Chat as Chat
from comitia.squad.patterns.delegation import Orchestrator as Orchestrator
from comitia.squad.patterns.delegation import Plan as Plan
from comitia.squad.patterns.delegation import Swarm as Swarm
from comitia.squad.patterns.delegation import Triage as Triage
from comitia.squad.patterns.flow_step import FlowStep as FlowStep
from comitia.squad.patterns.judgement import APPROVING_CHOICES as APPROVING_CHOICES
from comitia.squad.patterns.judgement import Debate as Debate
from comitia.squad.patterns.judgement import Review as Review
from comitia.squad.patterns.judgement import Vote as Vote
from comitia.squad.patterns.structure import Each as Each
from comitia.squad.patterns.structure import Parallel as Parallel
from comitia.squad.patterns.structure import Pipeline as Pipeline
from comitia.squad.patterns.structure import Route as Route
from comitia.squad.patterns.waiting import Wait as Wait

register(Pipeline, Parallel, Review, Vote, Each, Route, Approval, Question, ToolStep)
register(Debate, Orchestrator, Swarm, Chat, Plan, Triage)
register(Wait, FlowStep)
