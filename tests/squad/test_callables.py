"""Every way of writing a callable, and of declaring it a tool, works or is refused when it is defined."""

import functools
import threading
from collections.abc import AsyncIterator, Awaitable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import pytest
from pydantic import Field

from comitia import Agent, McpServer, Review, Squad, SquadError, ToolContext, tool
from comitia.squad.loading.json_schema import squad_schema
from comitia.squad.node import Node, read_node
from comitia.squad.tools.tool import Tool


def wire(account: str, cents: int) -> str:
    """Send money."""
    return f"{account} {cents}"


async def wire_later(account: str, cents: "int") -> str:
    """Send money."""
    return wire(account, cents)


def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments, **keywords):
        return function(*arguments, **keywords)

    return wrapper


def by_position(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


def with_account(function):
    @functools.wraps(function)
    def wrapper(cents):
        return function("ours", cents)

    return wrapper


class Bank:
    account = "ours"

    def plain(self, cents: int) -> str:
        """Send money."""
        return wire(self.account, cents)

    async def __call__(self, cents: int) -> str:
        """Send money."""
        return wire(self.account, cents)

    def __len__(self):
        return 0

    @tool(approval=lambda self, cents: self.account == "ours" and cents > 1)
    def method(self, cents: "Cents") -> str:
        """Send money."""
        return wire(self.account, cents)

    @tool
    @logged
    def decorated(self, cents: int) -> str:
        """Send money."""
        return wire(self.account, cents)

    @tool
    @classmethod
    def of_class(cls, cents: int) -> str:
        """Send money."""
        return wire(cls.account, cents)

    @tool
    @staticmethod
    def static(cents: int) -> str:
        """Send money."""
        return wire("ours", cents)


Cents = int


def positional(cents: int, ctx: Annotated[ToolContext, "hidden"], /, account: "Unknown" = "") -> "Unknown":  # noqa: F821
    """Send money."""
    return wire(account, cents)


def awaitable(cents: int) -> Awaitable[str]:
    """Send money."""
    return wire_later("ours", cents)


async def run(made, **arguments):
    return await made.run(made.bind(arguments)[1], ToolContext())


CALLABLES = {
    "partial": partial(wire, "ours"),
    "partial by keyword": partial(wire, account="ours"),
    "async partial": partial(wire_later, account="ours"),
    "partial under update_wrapper": functools.update_wrapper(partial(wire, account="ours"), wire),
    "decorated partial": logged(functools.update_wrapper(partial(wire, account="ours"), wire)),
    "partial of a tool": partial(tool(wire), account="ours"),
    "decorator that supplies an argument": with_account(wire),
    "decorator without keywords": partial(by_position(wire), "ours"),
    "cached": partial(functools.cache(wire), "ours"),
    "bound method": Bank().plain,
    "callable object": Bank(),
    "tool on a method": Bank().method,
    "tool on a decorated method": Bank().decorated,
    "tool on a class method": Bank.of_class,
    "tool on a static method": Bank().static,
    "positional only": partial(positional, account="ours"),
    "returns an awaitable": awaitable,
}


@pytest.mark.parametrize("function", CALLABLES.values(), ids=CALLABLES)
async def test_the_model_sees_only_what_is_left_open(function):
    made = function if isinstance(function, Tool) else tool(function)
    assert made.description == "Send money."
    assert list(made.input_schema["properties"]) == ["cents"]
    assert await run(made, cents=5) == "ours 5"
    with pytest.raises(ValueError, match="Extra inputs"):
        made.bind({"cents": 5, "account": "theirs"})


async def test_a_class_a_lambda_and_a_renamed_parameter_work():
    @dataclass
    class Ticket:
        title: str

    def move(sender: str = Field(alias="from")) -> str:
        return sender

    assert await run(tool(Ticket), title="a") == Ticket("a")
    assert await run(tool(lambda n: n + 1, name="next"), n=1) == 2
    assert await run(tool(move, approval=lambda sender: True), **{"from": "a"}) == "a"


async def test_a_generator_runs_to_its_end_off_the_event_loop():
    def count(to: int) -> Iterator[bool]:
        for _ in range(to):
            yield threading.current_thread() is threading.main_thread()

    async def count_later(to: int) -> AsyncIterator[int]:
        for n in range(to):
            yield n

    assert await run(tool(count), to=2) == [False, False]
    assert await run(tool(count_later), to=2) == [0, 1]
    assert tool(count_later).output_schema == {"type": "array", "items": {"type": "integer"}}
    with pytest.raises(ValueError, match="a page at a time"):
        await run(tool(lambda: iter(int, 1)))


async def test_a_methods_tool_belongs_to_its_object():
    ours, theirs = Bank(), Bank()
    theirs.account = "theirs"
    assert await ours.method.needs_approval({"cents": 5}, ToolContext())
    assert not await theirs.method.needs_approval({"cents": 5}, ToolContext())

    def squad(*tools):
        return Squad(name="s", flow=Agent("a", "Pay.", tools=tools[:1]), tools=tools[1:])

    assert squad(ours.method, ours.method).code.tools["method"](1) == "ours 1"
    with pytest.raises(SquadError, match="Two different tools"):
        squad(ours.method, theirs.method)
    with pytest.raises(SquadError, match="needs its object"):
        squad(Bank.method)
    with pytest.raises(SquadError, match="Two different tools"):
        squad(tool(wire), tool(wire, approval=True))


GATE = {"approval": True, "approvers": ["ana", "bo"], "required": 2, "approval_timeout": "1h"}


@pytest.mark.parametrize(
    "made",
    [
        tool(wire, **GATE),
        tool(tool(wire), **GATE),
        tool(tool(wire, **GATE)),
        tool(name="pay")(tool(wire, **GATE)),
        tool(partial(tool(wire, **GATE), "ours")),
        tool(logged(tool(wire, **GATE)), timeout="1m"),
    ],
)
def test_a_gate_survives_any_way_of_declaring_or_wrapping_a_tool(made):
    assert (made.approval, made.approvers, made.required) == (True, ("ana", "bo"), 2)
    assert made.approval_timeout.total_seconds() == 3600


async def test_a_condition_may_be_any_callable_and_sees_bound_values():
    async def is_large(limit, account, /, cents):
        return account == "ours" and cents > limit

    made = tool(partial(wire, "ours"), approval=partial(is_large, 10))
    assert [await made.needs_approval({"cents": cents}, ToolContext()) for cents in (5, 50)] == [False, True]


def unknown(order: "Missing"): ...  # noqa: F821


@pytest.mark.parametrize(
    ("declare", "says"),
    [
        (lambda: tool(wire, approval=True, approvers="ana"), r"approvers=\['ana'\]"),
        (lambda: tool(wire, approval=True, approvers=["ana", "ana"], required=2), "number of approvers"),
        (lambda: tool(wire, approval=True, approvers=[None]), "person's name"),
        (lambda: tool(wire, approval=["ana"]), "True or False"),
        (lambda: tool(wire, approval=[]), "True or False"),
        (lambda: tool(wire, idempotent="false"), "True or False"),
        (lambda: tool(wire, approvers=["ana"]), "no gate"),
        (lambda: tool(tool(wire, approval=True), approval=False), "would lose"),
        (lambda: Tool(tool(wire, **GATE), approval=True), "would lose"),
        (lambda: tool("wire"), "no function"),
        (lambda: tool(lambda **anything: 1), "plain named parameters"),
        (lambda: tool(unknown), "'Missing' is not defined.*top level"),
        (lambda: McpServer("s", command=["x"], approval={"pay": "yes"}), "True or False"),
        (lambda: McpServer("s", command=["x"], approval={"pay": False}, approvers=["ana"]), "no gate"),
        (lambda: McpServer("s", command=["x"], approval=True, approvers=["ana"], required=2), "number of"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(declare, says):
    with pytest.raises(SquadError, match=says):
        declare()


def test_a_subclass_changes_its_own_nodes_and_nothing_else():
    schema = squad_schema()

    class Strict(Review):
        max_rounds: int = 9

    class Careful(Agent):
        max_turns: int = 2

    class Archived(Squad):
        archive: str = "kept"

    class Mine(Node):
        kind = "review"

    written = {"review": {"producer": "a", "reviewer": "b"}}
    assert (type(read_node(written)), read_node(written).max_rounds) == (Review, 5)
    assert squad_schema() == schema
    data = Archived(
        name="s", flow=Strict(producer=Careful("a", "Write."), reviewer=Agent("b", "Check."))
    ).to_data()
    assert (data["flow"]["review"]["max_rounds"], data["agents"]["a"]["max_turns"], data["archive"]) == (
        9,
        2,
        "kept",
    )
    with pytest.raises(SquadError, match="not one of the patterns"):
        Squad(name="s", flow=Mine())
