import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from comitia import Blocked, GuardContext, GuardError, guard
from comitia.squad.guards.chain import GuardChain

TEXTS = st.lists(st.sampled_from(["a@b", "é", " ", "x", "[hidden]", " (2)"]), max_size=3).map("".join)
JSON = st.recursive(
    TEXTS | st.integers() | st.none(),
    lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner),
    max_leaves=12,
)


def chain(function, **options):
    return GuardChain([(guard(function, **options), GuardContext())])


def leaves(data):
    items = data.values() if isinstance(data, dict) else data if isinstance(data, list) else None
    return [data] if items is None else [leaf for item in items for leaf in leaves(item)]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(JSON)
def test_masking_json_leaves_no_match_and_loses_no_value(data):
    passed = asyncio.run(chain(lambda text: text.replace("a@b", "[hidden]")).data(data))
    assert "a@b" not in json.dumps(passed)
    assert leaves(passed) == [x.replace("a@b", "[hidden]") if isinstance(x, str) else x for x in leaves(data)]


async def test_field_names_and_small_numbers_are_spared():
    passed = await chain(lambda text: "X").data({"card_number": 4111111111111111, "total": 12, "Ada": "hi"})
    assert passed == {"card_number": "X", "total": 12, "X": "X"}


async def test_a_guard_cannot_quote_what_it_stops():
    def quoting(text):
        raise Blocked(f"No: {text}")

    async def sleeping(text):
        await asyncio.Future()

    with pytest.raises(Blocked, match=r"^No: …$"):
        await chain(quoting).text("a secret of some length")
    with pytest.raises(GuardError, match="returned NoneType"):
        await chain(lambda text: None).text("a")
    with pytest.raises(GuardError, match="raised StopIteration"):
        await chain(lambda text: next(iter([]))).text("a")
    with pytest.raises(GuardError, match="took longer"):
        await chain(sleeping, timeout=1).text("a")
