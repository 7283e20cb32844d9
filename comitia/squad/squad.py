"""A squad: agents, teams and the tree of patterns that they work in."""

from collections.abc import Mapping, Sequence
from typing import Any, Self, TypedDict, Unpack

from pydantic import TypeAdapter, ValidationInfo, field_validator

# Importing the patterns registers their kinds of node.
from comitia.squad import patterns  # noqa: F401
from comitia.squad.agent import Agent, OutputLike
from comitia.squad.assessment import Judging, ManualWork
from comitia.squad.base import NameLike, Problem, members_in, raise_problems
from comitia.squad.budget import Budget
from comitia.squad.checks.soundness import require_sound
from comitia.squad.code import Code, add_once
from comitia.squad.declared import DeclaredLike, MismatchError, as_written, read_context, read_input
from comitia.squad.flow_links import with_flows
from comitia.squad.models import Price, Tier
from comitia.squad.node import NodeLike
from comitia.squad.references import From
from comitia.squad.roles import with_role
from comitia.squad.tools.tool import Deps
from comitia.squad.tree import SquadTree, Team


class SquadOptions(TypedDict, total=False):
    """The keywords of `Squad`, besides its name and its flow."""

    description: str | None
    budget: Budget
    agents: Sequence[Agent] | Mapping[str, Agent]
    teams: Sequence[Team] | Mapping[str, Team]
    tools: Sequence[object]
    deps: Deps | None
    output: OutputLike
    archive: str | From | None
    models: Mapping[Tier, str]
    prices: Mapping[str, Price]
    judging: Judging | None
    replaces: ManualWork | None
    input: DeclaredLike
    context: DeclaredLike
    guards: Sequence[NameLike]
    priority: int | None
    fair_by: str | None


class Squad(SquadTree):
    """A tree of patterns with one budget.

    Attributes:
        budget: What one run may spend, over the whole tree.
        teams: Named flows, which fit wherever a node does.
        flow: The root of the tree.
        output: What the run's output must match.
        archive: The memory namespace that keeps the deliverables of runs that ended well.
        models: The model for any tier, in place of the worker's.
        prices: Rates by model id, in place of the worker's.
        judging: How runs are scored, and what share of them is scored without being asked.
        replaces: The manual work that one completed run saves.
        input: What a run's input must match: a JSON schema, a pydantic model, or a list of one model.
        context: What a run's context must match: a JSON schema or a pydantic model.
        guards: Those that see the run's text before it is stored or sent on, in this order.
        priority: From 1, which goes first when workers are busy, to 5. By default it is 3.
        fair_by: A value of the context, such as `context.tenant`, by which runs take turns on busy workers.
    """

    def __init__(self, *, name: str, flow: NodeLike, **options: Unpack[SquadOptions]) -> None:
        """Take agents, teams and tools from the flow itself, or from `agents`, `teams` and `tools`."""
        fields: dict[str, Any] = dict(options)
        given = {key: fields.pop(key, ()) for key in ("tools", "agents", "teams")}
        declared: dict[str, Any] = {
            key: as_written(fields[key]) for key in ("input", "context") if key in fields
        }
        fields |= declared
        named = [fields.get(key) for key in ("output", "judging", "guards")]
        members = list(members_in([declared, flow, given, named]))
        agents: dict[str, Agent] = {}
        teams: dict[str, Team] = {}
        for item in members:
            if isinstance(item, Agent):
                add_once(agents, item.name, item, "agents")
            elif isinstance(item, Team):
                add_once(teams, item.name, item, "teams")
        agents.update(given["agents"] if isinstance(given["agents"], Mapping) else {})
        teams.update(given["teams"] if isinstance(given["teams"], Mapping) else {})
        deps = fields.pop("deps", None)
        super().__init__(**fields | {"name": name, "flow": flow, "agents": agents, "teams": teams})
        self._code = Code.of([*members, deps])
        self.__dict__.update(with_flows(self, self._code).__dict__)
        require_sound(self)

    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @field_validator("agents", "teams", mode="before")
    @classmethod
    def _named_by_their_keys(cls, members: Any, info: ValidationInfo) -> Any:
        if not isinstance(members, Mapping):
            return members
        named = {}
        for name, member in members.items():
            if isinstance(member, Mapping):
                if "name" in member:
                    raise_problems([Problem("The key above is the name. Remove this line.", (name, "name"))])
                member = {**member, "name": name}
                if "role" in member and info.field_name == "agents":
                    member = with_role(member, (name,))
            elif isinstance(member, Agent | Team) and member.name != name:
                member = member.model_copy(update={"name": name})
            named[name] = member
        return named

    def admit(
        self, input: Any, context: Mapping[str, Any], code: Code | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Return a run's input and context with the types and defaults that the squad declares.

        Raises:
            MismatchError: They are not as declared.
        """
        models = (code or self.code).models
        final_input, of_input = read_input(self.input, models, input)
        final_context, of_context = read_context(self.context, models, context)
        if of_input or of_context:
            raise MismatchError(self.name, [*of_input, *of_context])
        return final_input, final_context

    def with_code(self, code: Code) -> Self:
        """Return a copy that carries other code."""
        copy = self.model_copy()
        copy._code = code
        return copy

    def to_data(self) -> dict[str, Any]:
        """Return the squad as JSON in the form of a squad file."""
        # As a plain squad, or the defaults that a subclass has changed would be left out.
        data: dict[str, Any] = TypeAdapter(Squad).dump_python(self, mode="json", exclude_defaults=True)
        return data
