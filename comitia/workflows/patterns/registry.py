"""The built-in patterns. Importing a pattern's module enters it under its kind of node."""

from comitia.workflows.patterns import (
    agent,
    approval,
    debate,
    each,
    orchestrator,
    parallel,
    pipeline,
    plan,
    question,
    review,
    route,
    swarm,
    tool,
    triage,
    vote,
)

MODULES = (
    agent,
    approval,
    debate,
    each,
    orchestrator,
    parallel,
    pipeline,
    plan,
    question,
    review,
    route,
    swarm,
    tool,
    triage,
    vote,
)
