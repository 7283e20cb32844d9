import json
import os
import subprocess
import sys
from collections.abc import Iterable
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr, field_validator

from comitia import tool
from comitia.squad.typed.adapter import dump_result, origin_of, typed_as
from comitia.squad.typed.snapshots import take
from tests.squad import features
from tests.squad.features import GIVEN, contents

each_feature = pytest.mark.parametrize("model", GIVEN, ids=lambda model: model.__name__)


def stored(data):
    return json.loads(json.dumps(data, allow_nan=False))


def taking(annotation):
    def act(order: annotation) -> None: ...

    return tool(act).binder


def through_gate(binder, given, edit=None):
    """Return the arguments that a person saw, and those that then run."""
    asked = binder.bind(given, from_model=True)
    if edit:
        shown, origin = stored([asked.shown, binder.origin_of(asked)])
        again = binder.as_shown(binder.bind(given, from_model=True), shown, origin)
        asked = binder.edit(again, shown, shown | edit(shown))
    shown, origin = stored([asked.shown, binder.origin_of(asked)])
    assert "hush" not in json.dumps([shown, origin["snapshot"]])
    ran = binder.as_shown(binder.bind(origin["given"], from_model=True), shown, origin)
    assert ran.shown == shown
    return asked, ran


@each_feature
def test_what_was_shown_is_what_runs(model):
    asked, ran = through_gate(taking(model), {"order": GIVEN[model]})
    assert contents(ran.values) == contents(asked.values)
    if model is not features.Chance:
        assert contents(ran.values["order"]) == contents(model.model_validate_json(json.dumps(GIVEN[model])))


@each_feature
def test_an_edit_changes_what_it_names_and_nothing_else(model):
    before = {}

    def edit(shown):
        before.update(shown["order"])
        return {"order": shown["order"] | {"n": 2}}

    _, ran = through_gate(taking(model), {"order": GIVEN[model]}, edit)
    assert ran.shown["order"] == before | {"n": 2}
    if model is not features.Chance:
        expected = model.model_validate_json(json.dumps(GIVEN[model] | {"n": 2}))
        assert contents(ran.values["order"]) == contents(expected)


@pytest.mark.parametrize(
    ("model", "change", "field", "value"),
    [
        (features.Aliases, {"totalCents": 5}, "total", 5),
        (features.Aliases, {"city": "Rome"}, "city", "Rome"),
        (features.Swapped, {"b": 9}, "a", 9),
        (features.Camel, {"unitPrice": 9}, "unit_price", 9),
        (features.Serialized, {"price": 900}, "price", 900),
        (features.Serialized, {"words": ["c"]}, "words", ["c"]),
        (features.Scalars, {"amount": 2.5}, "amount", Decimal("2.5")),
        (
            features.Scalars,
            {"at": "2026-01-01T00:00+00:00"},
            "at",
            datetime.fromisoformat("2026-01-01T00:00Z"),
        ),
        (features.Scalars, {"note": "Hi"}, "note", "Hi"),
        (features.Collections, {"tags": ["z", "c", "a"]}, "tags", {"a", "c", "z"}),
        (features.Embedded, {"numbers": [3]}, "numbers", [3]),
        (features.Strict, {"on": "2027-01-01"}, "on", date(2027, 1, 1)),
        (
            features.Unions,
            {"tagged": {"type": "cat", "livesLeft": 1}},
            "tagged",
            features.Cat(kind="cat", lives=1),
        ),
        (features.Open, {"more": 1}, "more", 1),
    ],
)
def test_an_edit_is_written_as_the_subject_is_shown(model, change, field, value):
    _, ran = through_gate(taking(model), {"order": GIVEN[model]}, lambda s: {"order": s["order"] | change})
    assert getattr(ran.values["order"], field) == value


def test_an_edit_keeps_each_masked_secret_with_its_own_item():
    def edit(shown):
        new = {"user": "c", "password": "hush3"}
        return {"order": shown["order"] | {"logins": [shown["order"]["logins"][1], new]}}

    _, ran = through_gate(taking(features.Secrets), {"order": GIVEN[features.Secrets]}, edit)
    logins = [(login.user, login.password.get_secret_value()) for login in ran.values["order"].logins]
    assert logins == [("b", "hush2"), ("c", "hush3")]


@pytest.mark.parametrize(
    ("model", "change", "says"),
    [
        (features.Scaled, {"cents": 700}, "would change 'order.cents' to 70000"),
        (features.Camel, {"lineTotal": 1}, "'lineTotal' is computed"),
        (features.Aliases, {"totalCent": 1}, "no field 'order.totalCent'"),
        (
            features.Secrets,
            {"logins": [{"user": "c", "password": "**********"}]},
            "only how a value is shown",
        ),
        (features.Serialized, {"words": ["****1234"]}, "only how a value is shown"),
    ],
)
def test_an_edit_that_would_run_as_something_else_is_refused(model, change, says):
    with pytest.raises(ValueError, match=says):
        through_gate(taking(model), {"order": GIVEN[model]}, lambda s: {"order": s["order"] | change})


def test_a_default_that_has_moved_on_since_the_request_runs_as_it_was_shown():
    today = [date(2026, 1, 1)]

    @tool
    def pay(amount: int, on: date = Field(default_factory=lambda: today[0])) -> None: ...  # noqa: B008

    def edit_next_day(shown):
        today[0] = date(2026, 1, 2)
        return {"amount": 2}

    _, ran = through_gate(pay.binder, {"amount": 1}, edit_next_day)
    assert ran.values == {"amount": 2, "on": date(2026, 1, 1)}


def test_an_object_that_a_validator_looks_up_must_still_show_the_same():
    class Account:
        def __init__(self, iban):
            self.iban = iban

    ibans = {"rent": "DE1"}
    lookup = AfterValidator(lambda name: Account(ibans[name]))
    binder = taking(Annotated[str, lookup, features.PlainSerializer(lambda account: account.iban)])
    assert through_gate(binder, {"order": "rent"})[1].values["order"].iban == "DE1"
    asked = binder.bind({"order": "rent"})
    ibans["rent"] = "DE2"
    with pytest.raises(ValueError, match="no longer come out as they were shown"):
        binder.as_shown(binder.bind({"order": "rent"}), asked.shown, binder.origin_of(asked))


@pytest.mark.parametrize("model", [m for m in GIVEN if m not in (features.Chance, features.Scalars)])
def test_a_gate_that_has_only_its_dump_can_be_approved(model):
    """Version 0.1.0 kept no origin, so what was shown is read as an edit of what was given."""

    @tool
    def act(order: model, note: str = None, memo: str = Field(default_factory=lambda: "new")) -> None: ...  # noqa: RUF013

    order = model.model_validate_json(json.dumps(GIVEN[model]))
    shown = {"order": order.model_dump(mode="json", by_alias=True), "note": None, "memo": "old"}
    ran = act.binder.as_shown(act.binder.bind({"order": GIVEN[model]}, from_model=True), shown, None)
    assert contents(ran.values) == contents({"order": order, "note": None, "memo": "old"})


def test_an_object_may_refer_back_to_its_parent():
    class Line(BaseModel):
        order: Any = Field(None, exclude=True)

    class Order(BaseModel):
        lines: list[Line]

        def model_post_init(self, context):
            for line in self.lines:
                line.order = self

    order = through_gate(taking(Order), {"order": {"lines": [{}]}})[1].values["order"]
    assert order.lines[0].order is order


def test_a_set_beside_a_secret_can_be_edited():
    class Account(features.Login):
        roles: set[str]

    given = {"order": {"user": "a", "password": "hush", "roles": ["c", "a", "b"]}}
    _, ran = through_gate(
        taking(Account), given, lambda s: {"order": s["order"] | {"roles": ["a", "b", "d"]}}
    )
    assert (ran.values["order"].roles, ran.values["order"].password) == ({"a", "b", "d"}, SecretStr("hush"))


def test_showing_an_iterable_does_not_use_it_up():
    _, ran = through_gate(taking(Iterable[int]), {"order": [1, 2]})
    assert (ran.shown, ran.values) == ({"order": [1, 2]}, {"order": [1, 2]})


def test_the_mask_never_runs_as_a_secret():
    with pytest.raises(ValueError, match="mask of a secret"):
        taking(SecretStr).bind({"order": "**********"})


def test_a_set_is_shown_alike_in_every_process():
    code = (
        "from tests.squad.features import *; from comitia.squad.typed.adapter import *;"
        "t = typed_as(Collections); v = t.validate(GIVEN[Collections]).value;"
        "print(t.show(v), take(v), dump_result([v.tags]))"
    )
    printed = {
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(printed) == 1


@each_feature
def test_a_reply_comes_back_from_its_dump_and_its_origin(model):
    typed = typed_as(model)
    valid = typed.read(GIVEN[model])
    shown, origin = stored([typed.show(valid.value), {"snapshot": take(valid.value), "given": valid.given}])
    assert contents(typed.load(shown, origin).value) == contents(valid.value)
    inside = typed_as(dict[str, list[model]]).load({"a": [shown]}, {"parts": {"a": {"parts": {"0": origin}}}})
    assert contents(inside.value) == contents({"a": [valid.value]})


@each_feature
def test_a_tools_result_comes_back_but_for_its_secrets(model):
    result = [model.model_validate_json(json.dumps(GIVEN[model]))]
    shown, origin = stored([dump_result(result), origin_of(result, dump_result(result))])
    loaded = typed_as(list[model]).load(shown, origin, strict=False).value
    if model is features.Secrets:
        assert "hush" not in json.dumps(origin)
        assert loaded[0].key.get_secret_value() == b"**********"
    else:
        assert contents(loaded) == contents(result)


@pytest.mark.parametrize("model", [features.Aliases, features.Camel, features.Unions, features.Open])
def test_aliases_and_computed_fields_load_back_from_a_dump_alone(model):
    typed = typed_as(model)
    value = typed.validate(GIVEN[model]).value
    assert typed.load(typed.show(value)).value == value


@pytest.mark.parametrize(
    ("annotation", "sent", "value"),
    [
        (list[int], "[1, 2]", [1, 2]),
        (set[str] | None, '["a"]', {"a"}),
        (dict[str, list[int]], '{"a": "[1]"}', {"a": [1]}),
        (list[features.Dog], ['{"kind": "dog"}'], [features.Dog(kind="dog")]),
        (str | list[int], "[1]", "[1]"),
        (str, "[1]", "[1]"),
    ],
)
def test_a_list_or_an_object_sent_as_json_text_is_parsed(annotation, sent, value):
    assert taking(annotation).bind({"order": sent}, from_model=True).values["order"] == value


@pytest.mark.parametrize("error", [KeyError("XYZ"), SystemExit(1), TypeError("no"), StopIteration()])
def test_a_validator_that_raises_anything_is_named(error):
    class Quote(BaseModel):
        currency: str

        @field_validator("currency")
        @classmethod
        def has_a_rate(cls, currency):
            raise error

    with pytest.raises(
        ValueError, match=rf"Quote.has_a_rate \(test_typed.py, line \d+\) raised {type(error).__name__}"
    ):
        typed_as(Quote).read({"currency": "XYZ"})
