"""What all nodes share, and how a node is read from and written as a squad file's data."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, TypeAlias, TypedDict, Unpack

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    WithJsonSchema,
    field_validator,
)

from comitia.errors import InputError, did_you_mean
from comitia.squad.base import (
    Definition,
    Location,
    Member,
    Name,
    NameLike,
    Problem,
    problems_of,
    raise_problems,
)
from comitia.squad.call_range import CallRange, total
from comitia.squad.child_role import ChildRole
from comitia.squad.limits import MAX_FAN_OUT
from comitia.squad.references import From, as_template, is_reference
from comitia.squad.shapes import UNKNOWN, StaticShape, either

# JSON that may hold `{from: …}` at any depth.
Template = Annotated[JsonValue, BeforeValidator(as_template)]

# Gives the calls of a child, or of an agent by name, and none for None.
CallsOf = Callable[["Node | str | None"], CallRange]
# What a node's children and templates give, by the field that holds them.
Shapes = Mapping[str, Sequence[StaticShape]]
# From the root down: each node above one, and the role of the child that leads on from it.
Ancestors = Sequence[tuple["Node", ChildRole]]
# A tool as the model is offered it: its API name, what it is in words, and where that is written.
Offer = tuple[str, str, Location]


class NodeOptions(TypedDict, total=False):
    """The keywords that every node takes."""

    id: str | None
    input: Any
    when: From | None
    save: str | None
    summarize: int | None


SHARED_FIELDS = tuple(NodeOptions.__annotations__)


class Node(Definition):
    """One place in a squad's tree.

    A pattern subclasses this, gives each field of children a `ChildRole`, and overrides only the methods
    whose defaults do not fit it. Locations that these methods give start at the node, with its `kind`.

    Attributes:
        id: The name by which references find this node's output, under `steps`.
        input: Replaces the input that the node would get.
        when: If false, the node is skipped and passes its input on.
        save: The name of a file in which to keep the output.
        summarize: Have an input longer than this many tokens summarised first.
    """

    kind: ClassVar[str]
    # The field that a file may give alone, as in `pipeline: [...]` or `tool: publish`.
    shorthand: ClassVar[str | None] = None
    # Whether a person's approval here guards all that comes after it.
    is_gate: ClassVar[bool] = False
    needs_memory: ClassVar[bool] = False

    id: Name | None = None
    input: Template = None
    when: From | None = None
    save: str | None = None
    summarize: int | None = Field(None, ge=100, strict=True)

    @field_validator("when", mode="before")
    @classmethod
    def _is_a_reference(cls, when: Any) -> Any:
        if when is not None and not isinstance(when, From | Mapping):
            raise ValueError("'when' is a reference. Write it as {from: EXPRESSION}.")
        return when

    @field_validator("save")
    @classmethod
    def _stays_in_its_folder(cls, name: str | None) -> str | None:
        if name is None:
            return None
        from comitia.formats import safe_name

        try:
            return safe_name(name)
        except InputError as error:
            raise ValueError(str(error)) from None

    @property
    def label(self) -> str:
        """What the node is called in paths, and as a branch."""
        return self.id or self.kind

    @property
    def takes_messages(self) -> bool:
        """Whether the node waits for the messages that people send to its run."""
        return False

    @property
    def answering_agent(self) -> str | None:
        """The one agent whose output is always this node's, if the node runs such an agent itself."""
        return None

    @property
    def flow_name(self) -> str | None:
        """The name of the `@flow` function that the node runs, if it runs one."""
        return None

    def event_names(self) -> Iterator[str | None]:
        """Yield the names of the events that the node waits for, or None if they may be any."""
        return iter(())

    def children(self) -> Iterator[tuple[Location, "Node"]]:
        """Yield each direct child, with the keys that lead to it from this node in a file."""
        for name, value in self.__dict__.items():
            if isinstance(value, Node):
                yield (self.kind, name), value
            elif isinstance(value, tuple | dict):
                for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                    if isinstance(item, Node):
                        yield (self.kind, name, key), item

    def agent_names(self) -> Iterator[tuple[Location, str]]:
        """Yield each name in this node that only an agent can bear, with the keys that lead to it."""
        return iter(())

    @classmethod
    @cache
    def role_of(cls, field: str | int) -> ChildRole:
        """Return the role of a field's children. One that declares none is named after the field."""
        declared = (item for item in cls.model_fields[str(field)].metadata if isinstance(item, ChildRole))
        return next(declared, None) or ChildRole(str(field).removesuffix("s"))

    def children_where(self, test: Callable[[ChildRole], object]) -> list["Node"]:
        """Return the children whose role passes a test."""
        return [child for keys, child in self.children() if test(self.role_of(keys[1]))]

    def offers(self) -> dict[str, list[Offer]]:
        """Return the tools that this node adds to those of its agents, by agent."""
        return {}

    def call_range(self, of: CallsOf) -> CallRange:
        """Return how many model calls the node makes. By default each child and agent runs once."""
        agents = total(of(name) for _, name in self.agent_names())
        return agents + total(of(child) for _, child in self.children())

    def templates(self) -> dict[str, Any]:
        """Return the node's own fields that may hold references, by name."""
        return {}

    def declared_output(self) -> str | dict[str, Any] | None:
        """Return the schema, or the model's name, to which the node itself holds its output."""
        return None

    def child_input(self, field: str, input: StaticShape, found: Shapes) -> StaticShape:
        """Return what the next child in a field is given, where `found` covers the children before it."""
        return input if self.role_of(field).gets_input else UNKNOWN

    def output_shape(self, input: StaticShape, found: Shapes) -> StaticShape:
        """Return what is known of the node's output before the run."""
        return either(*(one for field in found if self.role_of(field).gives_output for one in found[field]))

    def shape_problems(self, found: Shapes) -> Iterator[Problem]:
        """Find mistakes that show only in what the children give. A validator finds those in the fields."""
        return iter(())

    def placement_problems(self, ancestors: Ancestors) -> Iterator[Problem]:
        """Find reasons why the node cannot stand below these others."""
        return iter(())

    def unfit_for(self, role: ChildRole) -> str | None:
        """Say why the node could never give what a role must, if that is so."""
        return None

    def warnings(self) -> Iterator[Problem]:
        """Find what is allowed in this node, but is probably not meant."""
        return iter(())

    def drawn_agents(self) -> Iterator[tuple[str, str, list[str]]]:
        """Yield the role, the name and any notes with which to draw each of `agent_names`."""
        return ((str(keys[1]), name, []) for keys, name in self.agent_names())


class NamedNode(Node):
    """A node that stands for one of the squad's members, whose output is its own."""

    shorthand = "name"
    # What the name may belong to, and the keys that lead to it in a file.
    may_name: ClassVar[tuple[str, ...]] = ("an agent", "a team", "a tool", "a flow")
    name_keys: ClassVar[Location] = ()
    name: Name

    @property
    def label(self) -> str:
        return self.id or self.name

    def call_range(self, of: CallsOf) -> CallRange:
        return of(self.name)

    def tool_arguments(self) -> dict[str, Any] | None:
        """Return what a tool is called with, or None if the input is its first argument."""
        return None


class Step(NamedNode):
    """An agent, a team or a tool by name, with any of the fields that every node takes."""

    kind = "agent"
    positional = ("name",)

    if TYPE_CHECKING:

        def __init__(self, name: NameLike, **shared: Unpack[NodeOptions]) -> None: ...


NODE_TYPES: dict[str, type[Node]] = {Step.kind: Step}


def register(*node_types: type[Node]) -> None:
    """Make each model's `kind` a key that squads can use."""
    NODE_TYPES.update({node_type.kind: node_type for node_type in node_types})


NodeLike: TypeAlias = Node | Member | str


def read_node(value: Any) -> Node:
    """Make a node from a name, a Python object or a squad file's mapping."""
    if isinstance(value, Node):
        return _as_built_in(value)
    if isinstance(value, str | Member):
        return _validated(Step, {"name": value}, ())
    if not isinstance(value, Mapping):
        hint = " Put @tool or @flow on the function." if callable(value) else ""
        raise ValueError(f"A node is a name, or a mapping such as {{pipeline: [...]}}.{hint}")
    kinds = [key for key in value if key in NODE_TYPES or key == "team"]
    if unknown := [str(key) for key in value if key not in kinds and key not in SHARED_FIELDS]:
        raise_problems([Problem(_misplaced(key, kinds), (key,)) for key in unknown])
    if len(kinds) != 1:
        found = f"{' and '.join(kinds)} together" if kinds else "none"
        raise ValueError(
            f"A node has one kind, and this has {found}. To run several, list them in a pipeline."
        )
    key = kinds[0]
    node_type, body = NODE_TYPES.get(key, Step), value[key]
    if body is None:
        body = {}
    elif not isinstance(body, Mapping) or (node_type.shorthand == "prompt" and is_reference(body)):
        if node_type.shorthand is None:
            raise_problems([Problem(f"'{key}' takes a mapping of its fields.", (key,))])
        body = {node_type.shorthand: body}
    return _validated(node_type, {**body, **{name: value[name] for name in value if name != key}}, (key,))


def _as_built_in(node: Node) -> Node:
    """Turn a subclass's node into the pattern that it extends, with its own defaults written out."""
    own = type(node)
    built_in = NODE_TYPES.get(getattr(own, "kind", ""))
    if built_in is own:
        return node
    if built_in is None or not isinstance(node, built_in):
        raise ValueError(
            f"{own.__name__} is not one of the patterns. Subclass one, and leave its kind as it is."
        )
    fields = {
        name: value
        for name, declared in built_in.model_fields.items()
        if (value := getattr(node, name)) != declared.get_default(call_default_factory=True)
    }
    return _validated(built_in, fields, ())


def _misplaced(key: str, kinds: list[str]) -> str:
    if kinds and key in NODE_TYPES.get(kinds[0], Step).model_fields:
        return f"'{key}' belongs inside '{kinds[0]}'. Indent it further."
    known = SHARED_FIELDS if kinds else (*NODE_TYPES, *SHARED_FIELDS)
    return f"Unknown {'field' if kinds else 'kind of node'} '{key}'. {did_you_mean(key, known)}"


def _validated(node_type: type[Node], fields: dict[str, Any], prefix: Location) -> Node:
    try:
        return node_type.model_validate(fields)
    except ValidationError as error:
        shared = [(name,) for name in SHARED_FIELDS]
        raise_problems([p if p.location[:1] in shared else p.under(prefix) for p in problems_of(error)])


def write_node(node: Node) -> Any:
    """Return a node as a squad file would give it."""
    body = node.model_dump(mode="json", exclude_defaults=True)
    shared = {name: body.pop(name) for name in SHARED_FIELDS if name in body}
    if isinstance(node, Step) and not shared:
        return node.name
    # A mapping in the shorthand's place would be read back as the node's fields.
    if node.shorthand and list(body) == [node.shorthand] and not isinstance(body[node.shorthand], dict):
        body = body[node.shorthand]
    return {node.kind: body, **shared}


def _listed(value: Any) -> Any:
    if not isinstance(value, list | tuple) or not 0 < len(value) <= MAX_FAN_OUT:
        raise ValueError(f"Give a list of 1 to {MAX_FAN_OUT} nodes. For more work at once, use an each.")
    return value


# `$later` becomes `$ref` in the JSON schema. Pydantic would drop a `$ref` to what it has not defined.
Child = Annotated[
    Node, PlainValidator(read_node), PlainSerializer(write_node), WithJsonSchema({"$later": "Node"})
]
Children = Annotated[tuple[Child, ...], BeforeValidator(_listed)]


def labels(nodes: Sequence[Node]) -> list[str]:
    """Label siblings, telling repeats apart as `critic`, `critic#2`."""
    seen: dict[str, int] = {}
    result = []
    for node in nodes:
        seen[node.label] = count = seen.get(node.label, 0) + 1
        result.append(node.label if count == 1 else f"{node.label}#{count}")
    return result
