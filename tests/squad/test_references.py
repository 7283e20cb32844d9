import pytest

from comitia.squad.references import BrokenReferenceError, From, as_template, evaluate, fill

SCOPE = {
    "input": {
        "items": [{"risk": "high", "n": 3}, {"n": 1}],
        "none": [],
        "off": False,
        "price": "150",
        "nil": None,
    },
    "context": {"secret": "hunter2"},
}


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("contains(input.items[].risk, 'high')", True),
        ("contains(input.none[].risk, 'high')", False),
        ("input.items[?n > `2`].risk", ["high"]),
        ("input.off", False),
        ("input.absent || 'plain'", "plain"),
        ("not_null(input.absent, input.off)", False),
        ("to_number(input.price) > `100`", True),
    ],
)
def test_a_reference_finds_its_value(expression, value):
    assert evaluate(expression, SCOPE) == value


@pytest.mark.parametrize(
    ("expression", "says"),
    [
        ("contains(input.items[].rsik, 'high')", "Did you mean 'risk'?"),
        ("input.of == `true`", "Did you mean 'off'?"),
        ("!(input.of)", "Did you mean 'off'?"),
        ("input.of || input.price == '1'", "Did you mean 'off'?"),
        ("input.of || !(input.off)", "Did you mean 'off'?"),
        ("input.nil", "null"),
        ("input.price > `100`", "to_number"),
        ("input.price[].a", "not a list"),
        ("abs(context.secret)", "wrong type"),
    ],
)
def test_a_typo_is_an_error_and_never_false(expression, says):
    with pytest.raises(BrokenReferenceError) as raised:
        evaluate(expression, SCOPE)
    assert says in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_a_template_is_filled_at_any_depth_and_only_once():
    template = as_template({"a": [From("input")], "mail": {"from": "ana", "to": "bo"}})
    filled = fill(template, {"input": {"from": "context"}, "context": "private"})
    assert filled == {"a": [{"from": "context"}], "mail": {"from": "ana", "to": "bo"}}
