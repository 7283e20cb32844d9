"""Trees and logs that are written out and not played, for the tests of the oracle."""

from itertools import count

from tests.scenarios import oracle
from tests.scenarios.lives import Chapter, Life
from tests.scenarios.log import Act, Ask, Call, Decision, End, Start
from tests.scenarios.nodes import Node
from tests.scenarios.toolbox import MODELS


def node(id, slot="stages", *children, traits=None, **options):
    kind = id.rstrip("0123456789")
    return Node(
        id, kind, ({"prompt": "Go on?"} if kind == "approval" else {}) | options, traits or {}, children, slot
    )


def pipeline(*stages):
    return node("pipeline1", "flow", *stages)


class Log:
    """Writes a life's events ten seconds apart, each in the run that started last."""

    def __init__(self, tree, *resumes, budget=None):
        self.life = Life(0, "anything", tree, budget or {"calls": 9}, (Chapter(), *resumes))
        self.events, self._clock, self._runs = [], count(0, 10), count(1)
        self.start(0)

    def add(self, kind, /, **fields):
        self.events.append(kind(**{"run": self.run, "at": next(self._clock), **fields}))
        return self.events[-1]

    def start(self, chapter, redo=None):
        self.run = f"run{next(self._runs)}"
        self.add(Start, chapter=chapter, redo=redo)

    def call(self, path, asked="it", **fields):
        self.add(
            Call, path=path, model=MODELS["standard"], asked=asked, usage={"output_tokens": 100}, **fields
        )

    def act(self, tool, what="x", key="key", misconduct=None, **more):
        arguments = {"place": "tool1", "what": what, **more}
        self.add(Act, tool=tool, key=key, arguments=arguments, misconduct=misconduct)

    def decide(self, path, action, *people, subject="x", **fields):
        ask = self.add(Ask, gate=f"gate{len(self.events)}", path=path, prompt="Go on?", subject=subject)
        for person in people:
            self.add(Decision, ask=ask, action=action, by=person, **fields)

    def approve_call(self, *people, **fields):
        self.decide("pipeline1/tool1", "approve", *people, subject={"place": "tool1", "what": "x"}, **fields)

    def end(self, **fields):
        decisions = frozenset((e.ask.gate, e.by, e.action) for e in self.events if isinstance(e, Decision))
        keys = frozenset(event.key for event in self.events if isinstance(event, Act))
        self.add(End, **{"recorded_decisions": decisions, "recorded_acts": keys, **fields})

    def resume(self, redo=None):
        self.end()
        self.start(1, redo)

    def broken(self):
        if not any(isinstance(event, End) and event.run == self.run for event in self.events):
            self.end()
        return {breach.check for breach in oracle.judge(self.life, self.events)}
