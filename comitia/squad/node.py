"""What all nodes share, and how a node is read from and written as a squad file's data."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, TypeAlias

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    field_validator,
)

from comitia.errors import InputError, did_you_mean
from comitia.squad.base import Carried, Definition, Location, Name, Problem, problems_of, raise_problems
from comitia.squad.limits import MAX_FAN_OUT
from comitia.squad.references import From, as_template

# JSON that may hold `{from: …}` at any depth.
Template = Annotated[JsonValue, BeforeValidator(as_template)]

NODE_TYPES: dict[str, type["Node"]] = {}
SHARED_FIELDS = ("id", "input", "when", "save", "summarize")


class Node(Definition):
    """One place in a squad's tree.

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

    id: Name | None = None
    input: Template = None
    when: From | None = None
    save: str | None = None
    summarize: int | None = Field(None, ge=100, strict=True)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A user's subclass is a preset for their own nodes, and must not change what a file's keys mean.
        if "kind" in vars(cls) and cls.__module__.startswith("comitia."):
            NODE_TYPES[cls.kind] = cls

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
        return self.id or getattr(self, "name", self.kind)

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


class Step(Node):
    """An agent, a team or a tool by name, with any of the fields that every node takes."""

    kind = "agent"
    shorthand = "name"
    positional = ("name",)
    name: Name

    if TYPE_CHECKING:

        def __init__(self, name: "str | Carried", **options: Any) -> None: ...


NodeLike: TypeAlias = Node | Carried | str


def read_node(value: Any) -> Node:
    """Make a node from a name, a Python object or a squad file's mapping."""
    if isinstance(value, Node):
        return _as_built_in(value)
    if isinstance(value, str | Carried):
        return _validated(Step, {"name": value}, ())
    if not isinstance(value, Mapping):
        hint = " Put @tool on the function." if callable(value) else ""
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
    elif not isinstance(body, Mapping):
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
        raise_problems(
            [
                Problem(
                    p.message, p.location if set(p.location[:1]) & set(SHARED_FIELDS) else prefix + p.location
                )
                for p in problems_of(error)
            ]
        )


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


Child = Annotated[Node, PlainValidator(read_node), PlainSerializer(write_node)]
Children = Annotated[tuple[Child, ...], BeforeValidator(_listed)]


def labels(nodes: Sequence[Node]) -> list[str]:
    """Label siblings, telling repeats apart as `critic`, `critic#2`."""
    seen: dict[str, int] = {}
    result = []
    for node in nodes:
        seen[node.label] = count = seen.get(node.label, 0) + 1
        result.append(node.label if count == 1 else f"{node.label}#{count}")
    return result
