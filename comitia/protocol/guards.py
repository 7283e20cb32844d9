"""Which guards stand where in a run."""

from collections.abc import Iterable, Mapping
from typing import Self

from pydantic import Field

from comitia.protocol.payload import Payload
from comitia.squad.guards.guard import Guard, GuardPoint
from comitia.squad.squad import Squad

# Stands in the record for a task or a message that was blocked.
BLOCKED_TEXT = "[blocked]"
# The stop reasons of a recorded reply that a guard kept back.
BLOCKED = "blocked"
GUARD_FAILED = "guard_failed"
CHANGED_ARGUMENTS = (
    "A guard would change this edit, and the tool would then run with arguments that nobody approved. "
    "Leave out what the guard removes."
)


class GuardPlan(Payload):
    """The names of a run's guards, fixed as it opens.

    Attributes:
        points: Where each one stands.
        squad: Those that the squad lists, and `agents` those that each agent does.
        task: Those that see the task before it is stored, and `input` the run's input and files.
    """

    points: dict[str, list[GuardPoint]] = Field(default_factory=dict)
    squad: list[str] = Field(default_factory=list)
    agents: dict[str, list[str]] = Field(default_factory=dict)
    task: list[str] = Field(default_factory=list)
    input: list[str] = Field(default_factory=list)

    @classmethod
    def of(cls, squad: Squad, guards: Mapping[str, Guard]) -> Self:
        """Plan a squad's guards, as far as their code is at hand."""
        if not squad.guard_names:
            return cls()
        agents = {name: list(agent.guards) for name, agent in squad.agents_under().items()}
        plan = cls(
            points={name: list(guards[name].on) for name in squad.guard_names if name in guards},
            squad=list(squad.guards),
            agents={name: listed for name, listed in agents.items() if listed},
        )
        # What every reader would have removed need never be stored.
        has_code = any(squad.kind_of(node) in ("tool", "flow") for node in squad.walk())
        shared = (
            [] if has_code else [n for n in squad.guard_names if all(n in own for own in agents.values())]
        )
        plan.input = plan.among([*plan.squad, *shared], "input")
        # A conversation's task is also its first message.
        is_chat = any(node.takes_messages for node in squad.walk())
        plan.task = list(dict.fromkeys([*plan.input, *(plan.messages if is_chat else ())]))
        return plan

    def among(self, names: Iterable[str], *points: GuardPoint) -> list[str]:
        """Return those of some guards that stand at any of these points, each once."""
        return [name for name in dict.fromkeys(names) if set(points) & set(self.points.get(name, ()))]

    def at(self, *points: GuardPoint, own: Iterable[str] = ()) -> list[str]:
        """Return the squad's guards at any of these points, and then those among an agent's `own`."""
        return self.among([*self.squad, *own], *points)

    @property
    def set_outputs(self) -> list[str]:
        """Those that see an output which a resume sets. It comes from outside, and stands for any step's."""
        return list(dict.fromkeys([*self.at("input"), *self.among(self.points, "output")]))

    @property
    def messages(self) -> list[str]:
        """Those that see what people send. Any agent may come to read it, so every agent's guards do."""
        return self.among(self.points, "message")
