import re
import threading
from datetime import date

import pytest

from comitia.errors import InputError
from comitia.squad.base import SquadError
from comitia.squad.tools.tool import ToolContext, api_name, deps, tool


@tool(approval=lambda amount, ctx: amount > ctx.context["limit"])
def refund(amount: float, who: ToolContext, on: date = date(2026, 1, 2), json: bool = False) -> str:
    """Pay money back."""
    on_the_loop = threading.current_thread() is threading.main_thread()
    return f"{who.context['customer']} {amount} {on.year} {on_the_loop}"


def test_the_model_sees_the_arguments_but_not_the_context():
    assert list(refund.input_schema["properties"]) == ["amount", "on", "json"]
    assert (refund.description, refund.output_schema) == ("Pay money back.", {"type": "string"})


async def test_the_values_shown_are_the_values_that_run_off_the_event_loop():
    shown, values = refund.bind({"amount": "120"})
    assert shown == {"amount": 120.0, "on": "2026-01-02", "json": False}
    context = ToolContext({"customer": "c1", "limit": 100})
    assert await refund.needs_approval(values, context)
    assert not await refund.needs_approval(values, ToolContext({"limit": 200}))
    assert await refund.run(values, context) == "c1 120.0 2026 False"


@pytest.mark.parametrize("arguments", [{}, {"amount": "NaN"}, {"amount": 1, "who": {}}, [1]])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(ValueError, match="validation error"):
        refund.bind(arguments)


async def test_a_condition_must_answer_true_or_false():
    with pytest.raises(TypeError, match="not True or False"):
        await tool(approval=lambda: None)(lambda: 1).needs_approval({}, ToolContext())


@pytest.mark.parametrize(
    ("options", "function", "says"),
    [
        ({"attempts": 2}, lambda a: a, "idempotent=True"),
        ({"approvers": ["ana"]}, lambda a: a, "no gate"),
        ({"approval": lambda b: True}, lambda a: a, "takes 'b'"),
        ({"timeout": "soon"}, lambda a: a, "not a duration"),
        ({}, lambda *a: a, "plain named parameters"),
    ],
)
def test_a_badly_declared_tool_is_refused(options, function, says):
    with pytest.raises(SquadError, match=says):
        tool(**options)(function)


def test_any_name_has_an_api_spelling_of_its_own():
    names = ["plain", "研究", "写作", "a" * 64, "a" * 63 + "b", "żółw"]
    spelled = {api_name(name, "handoff_to_") for name in names}
    assert len(spelled) == len(names)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in spelled)


def test_a_saved_file_stays_in_its_folder():
    with pytest.raises(InputError, match="leads out"):
        ToolContext().save("../a", "text")


async def test_deps_are_opened_and_closed():
    events = []

    @deps
    def pool():
        yield "pool"
        events.append("closed")

    async with pool.open() as value:
        events.append(value)
    assert events == ["pool", "closed"]
