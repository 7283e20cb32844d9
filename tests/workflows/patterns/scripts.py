"""Replies and readers that these tests share."""

import json
import re

ACCEPT = {"approved": True, "reason": "Sound."}


def reject(reason):
    return {"approved": False, "reason": reason}


def task(id, *needs, agent="worker"):
    return {"id": id, "agent": agent, "task": f"Do {id}.", "needs": list(needs)}


def plan_of(*tasks):
    return {"tasks": list(tasks)}


def framed(request, label):
    return re.search(rf"<{label}(?: from=.*?)?>\n(.*?)\n</{label}>", request.text, re.DOTALL)[1]


def does_its_task(request):
    return f"Did {framed(request, 'task').removeprefix('Do ')}"


def recipe(name, description="Case studies of customers.", same_as="none of these"):
    def reply(request):
        steps = {step["id"]: f"General {step['agent']} work." for step in json.loads(framed(request, "plan"))}
        return {"name": name, "description": description, "same_as": same_as, "steps": steps}

    return reply


def route(route, choice="none of these"):
    return {"route": route, "choice": choice, "reason": f"It suits {route}."}


def offered(request):
    return [candidate["name"] for candidate in json.loads(framed(request, "catalog"))]


async def details_of(run, name):
    return next(step.details for step in (await run.report()).steps if step.name == name)


# What the marketing example's intake hands on.
BRIEF = {
    "format": "case study",
    "audience": "Heads of logistics",
    "goal": "Book a demo",
    "facts": ["Late deliveries fell by 31%."],
    "deadline": "Friday",
    "missing": [],
}
