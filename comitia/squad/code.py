"""The Python behind a squad's names. It stays on the worker and never crosses Temporal."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeGuard

from pydantic import BaseModel

from comitia.squad.base import Problem, SquadError
from comitia.squad.flow_function import FlowFunction
from comitia.squad.guards.guard import Guard
from comitia.squad.tiers import TierPolicy
from comitia.squad.tools.tool import Deps, Tool, ToolSet


@dataclass
class Code:
    """Tools, tool sets, flows and output models by name, and the `@deps` that go with them."""

    tools: dict[str, Tool[..., Any]] = field(default_factory=dict)
    toolsets: dict[str, ToolSet] = field(default_factory=dict)
    models: dict[str, type[BaseModel]] = field(default_factory=dict)
    deps: Deps | None = None
    tier_policy: TierPolicy | None = None
    guards: dict[str, Guard] = field(default_factory=dict)
    flows: dict[str, FlowFunction[Any]] = field(default_factory=dict)

    def objects(self) -> list[object]:
        """Return all that `of` would need to make this again."""
        named = (self.guards, self.tools, self.toolsets, self.models, self.flows)
        return [*(item for group in named for item in group.values()), self.deps, self.tier_policy]

    @classmethod
    def of(cls, objects: Iterable[object]) -> "Code":
        """Pick the code out of any objects, such as a module's globals."""
        code = cls()
        for item in _with_what_flows_use(objects):
            if isinstance(item, Tool):
                if item.is_unbound:
                    message = f"It is a method, and needs its object. Give it as in my_object.{item.name}."
                    raise SquadError([Problem(message, ("tool", item.name))])
                add_once(code.tools, item.name, item, "tools")
            elif isinstance(item, ToolSet):
                add_once(code.toolsets, item.name, item, "tool sets")
            elif isinstance(item, Guard):
                add_once(code.guards, item.name, item, "guards")
            elif isinstance(item, FlowFunction):
                add_once(code.flows, item.name, item, "flows")
            elif isinstance(item, TierPolicy):
                if code.tier_policy not in (None, item):
                    raise SquadError([Problem("There are two @tier_policy functions. Keep one.")])
                code.tier_policy = item
            elif isinstance(item, Deps):
                if code.deps not in (None, item):
                    raise SquadError([Problem("There are two @deps functions. Yield both values from one.")])
                code.deps = item
            elif _is_output_model(item):
                add_once(code.models, item.__name__, item, "output models")
        return code


def _with_what_flows_use(objects: Iterable[object]) -> list[object]:
    found = list(objects)
    entered: set[int] = set()
    for item in found:
        if isinstance(item, FlowFunction) and id(item) not in entered:
            entered.add(id(item))
            found.extend(item.members)
    return found


def _is_output_model(item: object) -> TypeGuard[type[BaseModel]]:
    is_model = isinstance(item, type) and issubclass(item, BaseModel)
    return is_model and item.__module__.partition(".")[0] not in ("pydantic", "pydantic_settings", "comitia")


def add_once(known: dict[str, Any], name: str, item: object, plural: str) -> None:
    """Register an item, refusing a different one under the same name."""
    if known.setdefault(name, item) != item:
        raise SquadError([Problem(f"Two different {plural} are named '{name}'. Rename one.")])
