"""Draws a tree in which any kind of node may stand in any role.

To add a kind of node, list it in `KINDS` and give `TreeDrawer` a method of its name.
"""

from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from tests.scenarios.nodes import CASES, Node
from tests.scenarios.toolbox import FALLBACK, LISTER, MISCONDUCT, PLAN_NEEDS, TOOLS

KINDS = "pipeline parallel review vote each route orchestrator swarm debate plan triage".split()  # noqa: SIM905
PEOPLE = ("ana", "bo", "cy")
SHORT_WAIT = "2s"


@dataclass(frozen=True)
class Role:
    """What a parent asks of a child, and answers that would do."""

    name: str
    answers: tuple[Any, ...]


VERDICT = Role("verdict", tuple({"approved": yes, "reason": "Because."} for yes in (True, True, False)))
BALLOT = Role("choice", ("yes", "yes", "no"))
CHOOSER = Role("choice", CASES)


@dataclass(frozen=True)
class Mix:
    """How much of each ingredient a tree gets. A life that leans one way reaches deeper that way.

    Attributes:
        leaves: The weights of agents, tool steps and approvals.
        misconduct: The chance that a node's tools misbehave.
        heavy: The chance of each of long instructions, a dense output schema and a fallback.
        questions: The chance that a leaf is a question, and that an agent may ask.
    """

    leaves: tuple[float, float, float] = (2, 1, 1)
    tools: tuple[str, ...] = tuple(TOOLS)
    misconduct: float = 0
    heavy: float = 0
    timeouts: float = 0
    listers: float = 0
    questions: float = 0


def draw_rule(rng, timeouts):
    """Draw who decides an approval, and what happens if nobody does."""
    rule = rng.choice(
        [{}, {}, {"approvers": rng.sample(PEOPLE, 2)}, {"approvers": list(PEOPLE), "required": 2}]
    )
    if rng.random() < timeouts:
        rule |= {"timeout": SHORT_WAIT, "on_timeout": rng.choice(["expire", "approve", "approve"])}
    return rule


class TreeDrawer:
    def __init__(self, rng, mix, flow_rng=None):
        self.rng, self.mix, self.flow_rng = rng, mix, flow_rng
        self._numbers = count(1)
        self._patterns_left = rng.randint(1, 3)
        self._in_triage = False

    def tree(self, kind):
        """Draw a tree around one kind, often with a last stage for a person's no to protect."""
        node = getattr(self, kind)(None)
        if kind == "pipeline" or self.rng.random() < 0.4:
            return node
        return self._node("pipeline", stages=[node, self.leaf(None)])

    def any(self, role=None):
        if self._patterns_left <= 0 or self.rng.random() < 0.55:
            return self.leaf(role)
        self._patterns_left -= 1
        kind = self.rng.choice([*KINDS, "pipeline", "pipeline", "parallel", "parallel", "each"])
        if role and not _can_answer(kind, role):
            return self._node("pipeline", stages=[getattr(self, kind)(None), self.leaf(role)])
        return getattr(self, kind)(role)

    def leaf(self, role):
        if self._asks():
            return self.question(role)
        agents, tools, approvals = self.mix.leaves
        # The squad's own checks refuse an approval inside a triage.
        weights = (agents, tools, 0 if self._in_triage else approvals)
        return self.rng.choices([self.agent, self.tool, self.approval], weights)[0](role)

    def agent(self, role=None, *, has_tools=True):
        rng, heavy = self.rng, self.mix.heavy
        options = {"tier": rng.choice(["fast", "standard"]), "max_tokens": rng.choice([600, 2000])}
        traits = {"bulky": rng.random() < heavy, "dense": has_tools and not role and rng.random() < heavy}
        if has_tools and rng.random() < 0.3 + heavy:
            options["tools"] = sorted({rng.choice(self.mix.tools) for _ in range(2)})
            traits |= self._misconduct()
        if has_tools and self._asks():
            options["can_ask"] = self._whom() or True
        if rng.random() < heavy:
            options["fallback"] = FALLBACK
            traits["overloaded_from_turn"] = rng.choice([1, 2, 2])
        return self._node("agent", options, {name: value for name, value in traits.items() if value})

    def tool(self, role):
        answer = {"answer": self.rng.choice(role.answers)} if role else {}
        return self._node("tool", {"name": self.rng.choice(self.mix.tools)}, answer | self._misconduct())

    def approval(self, role):
        answer = {"answer": self.rng.choice(role.answers)} if role and role is not VERDICT else {}
        return self._node("approval", {"prompt": "Go on?", **draw_rule(self.rng, self.mix.timeouts)}, answer)

    def question(self, role):
        return self._node("question", {"prompt": "Which?", **self._whom()})

    def _asks(self):
        return self.mix.questions and self.rng.random() < self.mix.questions

    def _whom(self):
        people = {"people": self.rng.sample(PEOPLE, 2)} if self.rng.random() < 0.5 else {}
        return people | ({"timeout": SHORT_WAIT} if self.rng.random() < self.mix.timeouts else {})

    def pipeline(self, role):
        node = self._node("pipeline", stages=[*self._several(None, 1, 2), self.any(role)])
        return self._perhaps_as_flow(node, role, ("stages", "stages", "body"))

    def parallel(self, role):
        is_panel = role is VERDICT and self.rng.random() < 0.7
        merges = not is_panel and (role or self.rng.random() < 0.3)
        branches = self._several(role if is_panel else None)
        node = self._node(
            "parallel", self._policy(), branches=branches, merge=[self.any(role)] if merges else []
        )
        return self._perhaps_as_flow(node, role, ("branches", "racers", "attempts"))

    def _perhaps_as_flow(self, node, role, programs):
        """Give a pattern's children to a flow instead. Their slot names its program in `flows.py`."""
        rng = self.flow_rng
        if rng is None or rng.random() >= 0.4:
            return node
        traits = {"is_careless": rng.random() < 0.5, "waits_for": rng.choice([None, None, "event", "time"])}
        traits |= {"answer": rng.choice(role.answers)} if role else {}
        slot = rng.choice(programs)
        children = tuple(replace(child, slot=slot) for child in node.children)
        return Node(node.id.replace(node.kind, "flow"), "flow", node.options, traits, children)

    def review(self, role):
        options = {"max_rounds": 2, "on_limit": self.rng.choice(["stop", "continue"])}
        reviewer, producer = self.any(VERDICT), self.any(role)
        return self._node(
            "review", options, producer=[producer], reviewer=[reviewer], skeptic=self._maybe(VERDICT)
        )

    def vote(self, role):
        ballot = CHOOSER if role is CHOOSER else BALLOT
        choices = list(dict.fromkeys(ballot.answers))
        rule = self.rng.choice(
            [{}, {"quorum": 1}, {"rule": "unanimous"}, {"rule": "any", "flag": choices[0]}]
        )
        return self._node("vote", {"choices": choices, **rule}, voters=self._several(ballot))

    def each(self, role):
        items = tuple(self.rng.choice(["xy", "xyz", "xyx"]))
        options = {"concurrency": self.rng.randint(1, 3), **self._policy()}
        if self.rng.random() >= self.mix.listers:
            return self._node("each", options, {"items": items}, node=[self.any()])
        lister = self._node("tool", {"name": LISTER})
        each = self._node("each", options, {"items": items, "lister": lister.id}, node=[self.any()])
        return self._node("pipeline", stages=[lister, each])

    def route(self, role):
        return self._node("route", by=[self.any(CHOOSER)], **{case: [self.any(role)] for case in CASES})

    def orchestrator(self, role):
        return self._node("orchestrator", lead=[self.agent(role)], workers=self._several(None, 1, 2))

    def swarm(self, role):
        peers = [self.agent(BALLOT), self.agent(BALLOT)]
        first, second = (peer.id for peer in peers)
        options = {"entry": first, "handoffs": {first: [second], second: [first]}, "max_handoffs": 3}
        return self._node("swarm", options, peers=peers)

    def debate(self, role):
        options = {"rounds": self.rng.randint(1, 2)}
        return self._node("debate", options, debaters=self._several(None, 2, 2), judge=[self.any(role)])

    def plan(self, role):
        executors = self._several(None, 1, 2)
        tasks = [
            {"id": name, "agent": self.rng.choice(executors).id, "task": f"Do {name}.", "needs": needs}
            for name, needs in PLAN_NEEDS.items()
        ]
        planner = self.any(Role("plan", ({"tasks": tasks},)))
        options = {"max_replans": self.rng.randint(0, 1)}
        return self._node(
            "plan", options, planner=[planner], executors=executors, verifier=self._maybe(VERDICT)
        )

    def triage(self, role):
        was_in_triage, self._in_triage = self._in_triage, True
        helpers = {slot: [self.agent(has_tools=False)] for slot in ("router", "adapter")}
        crew = self._node("team", flow=[self.pipeline(None)])
        node = self._node("triage", **helpers, pipelines=[crew], ad_hoc=[self.plan(None)])
        self._in_triage = was_in_triage
        return node

    def _several(self, role, least=2, most=3):
        return [self.any(role) for _ in range(self.rng.randint(least, most))]

    def _maybe(self, role):
        return [self.any(role)] if self.rng.random() < 0.35 else []

    def _policy(self):
        return {"on_failure": self.rng.choice(["fail", "continue", "continue"])}

    def _misconduct(self):
        if self.rng.random() >= self.mix.misconduct:
            return {}
        return {
            "misconduct": self.rng.choices(MISCONDUCT, (4, 3, 1, 1, 1))[0],
            "times": self.rng.randint(1, 2),
        }

    def _node(self, kind, options=None, traits=None, **slots):
        children = tuple(replace(child, slot=slot) for slot, nodes in slots.items() for child in nodes)
        return Node(f"{kind}{next(self._numbers)}", kind, options or {}, traits or {}, children)


def _can_answer(kind, role):
    """Tell whether a pattern can give what a role asks for. If not, a leaf that can comes after it."""
    return kind not in ("each", "plan", "swarm", "triage") and not (kind == "vote" and role.name == "plan")
