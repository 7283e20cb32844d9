"""References: JMESPath expressions in which a mistyped field is an error, not an empty answer."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import jmespath
from jmespath.visitor import Options, TreeInterpreter
from pydantic import Field, field_validator

from comitia.errors import InputError, did_you_mean
from comitia.squad.base import Definition
from comitia.squad.limits import MAX_EXPRESSION_LENGTH
from comitia.squad.reference_work import MeteredFunctions, TooMuchWorkError, WorkMeter, require_json

CONDITION_FUNCTIONS = ("contains", "starts_with", "ends_with")
# The kinds of expression whose result can be larger than what they read.
# Comparisons pay for their sides as literals.
_BUILDING = ("multi_select_list", "multi_select_dict", "function_expression", "flatten", "literal")


class BrokenReferenceError(InputError):
    """A reference found nothing, or could not be evaluated."""


class From(Definition):
    """A value taken from `task`, `input`, `context` or `steps`. In a file: `{from: EXPRESSION}`."""

    positional = ("expression",)
    expression: str = Field(alias="from", max_length=MAX_EXPRESSION_LENGTH)

    if TYPE_CHECKING:

        def __init__(self, expression: str) -> None: ...

    @field_validator("expression")
    @classmethod
    def _parses(cls, expression: str) -> str:
        try:
            jmespath.compile(expression)
        except (ValueError, RecursionError) as error:
            reason = str(error).splitlines()[0].removesuffix(", for expression:").rstrip(":")
            raise ValueError(f"'{expression}' is not a JMESPath expression ({reason}). Correct it.") from None
        return expression


def is_reference(value: object) -> bool:
    """Tell whether a piece of a template is `{from: …}`."""
    return isinstance(value, Mapping) and set(value) == {"from"}


def as_template(value: Any) -> Any:
    """Return JSON in which each reference, at any depth, is a checked `{from: …}`."""
    if isinstance(value, From) or is_reference(value):
        return From.model_validate(value).model_dump()
    if isinstance(value, Mapping):
        return {key: as_template(item) for key, item in value.items()}
    return [as_template(item) for item in value] if isinstance(value, list | tuple) else value


def expressions_in(template: Any) -> Iterator[str]:
    """Yield the expression of each reference in a template."""
    if is_reference(template):
        yield template["from"]
    elif isinstance(template, dict | list):
        for item in template.values() if isinstance(template, dict) else template:
            yield from expressions_in(item)


def fill(template: Any, scope: dict[str, Any]) -> Any:
    """Return the template with each reference replaced by its value."""
    meter = WorkMeter(scope)

    def filled(part: Any) -> Any:
        if is_reference(part):
            return _evaluate(part["from"], scope, meter, is_copied=part is not template)
        if isinstance(part, dict):
            return {key: filled(item) for key, item in part.items()}
        return [filled(item) for item in part] if isinstance(part, list) else part

    return filled(template)


def evaluate(expression: str, scope: Any) -> Any:
    """Evaluate an expression.

    Plain JMESPath turns `contains(items[].rsik, 'high')` into false. Here a field that was looked for
    and never found is an error, unless `||` or `not_null` gives it a fallback.
    """
    return _evaluate(expression, scope, WorkMeter(scope), is_copied=False)


def _evaluate(expression: str, scope: Any, meter: WorkMeter, *, is_copied: bool) -> Any:
    interpreter = _WatchfulInterpreter(meter)
    try:
        result = interpreter.visit(jmespath.compile(expression).parsed, scope)
        require_json(result)
        if is_copied:
            meter.charge_for(result)
    except (TooMuchWorkError, RecursionError):
        raise BrokenReferenceError(
            f"The reference '{expression}' failed: it makes far more data than it is given, or nests it too "
            "deeply. Simplify it, or do this work in a tool."
        ) from None
    except (ValueError, TypeError, OverflowError) as error:
        # JMESPath's own message quotes the value, which may be private or huge.
        function = getattr(error, "function_name", None)
        reason = interpreter.missing() or (
            f"{function}() was given a value of the wrong type." if function else f"{error}."
        )
        raise BrokenReferenceError(f"The reference '{expression}' failed: {reason}") from None
    if (missing := interpreter.missing()) or result is None:
        raise BrokenReferenceError(
            f"The reference '{expression}' found nothing: {missing or 'its value is null.'} "
            "If the value is optional, give it a fallback with ||."
        )
    return result


def has_fallback(either: Any) -> bool:
    """Tell whether a parsed `||` gives a fallback. Between conditions it means "or", and excuses no typo."""
    first, second = either["children"]
    is_lookup = first["type"] in ("field", "subexpression", "index_expression", "projection")
    is_test = second["type"] == "function_expression" and second["value"] in CONDITION_FUNCTIONS
    return (
        is_lookup and not is_test and second["type"] not in ("comparator", "not_expression", "and_expression")
    )


class _WatchfulInterpreter(TreeInterpreter):
    def __init__(self, meter: WorkMeter) -> None:
        super().__init__(Options(custom_functions=MeteredFunctions(meter)))
        self._meter = meter
        self._found: set[int] = set()
        self._absent: dict[int, tuple[str, list[str]]] = {}
        self._fallbacks = 0

    def visit(self, node: Any, *arguments: Any, **options: Any) -> Any:
        self._meter.charge(1)
        result = super().visit(node, *arguments, **options)
        if node["type"] in _BUILDING:
            self._meter.charge_for(result)
        return result

    def missing(self) -> str | None:
        for node, (field, known) in self._absent.items():
            if node not in self._found:
                return f"there is no field '{field}'. {did_you_mean(field, known)}"
        return None

    def visit_field(self, node: Any, value: Any) -> Any:
        if isinstance(value, dict) and node["value"] in value:
            self._found.add(id(node))
            return value[node["value"]]
        if not self._fallbacks and id(node) not in self._absent:
            self._absent[id(node)] = (node["value"], list(value) if isinstance(value, dict) else [])
        return None

    def visit_projection(self, node: Any, value: Any) -> Any:
        return self._needs_a_list(super().visit_projection(node, value))

    def visit_filter_projection(self, node: Any, value: Any) -> Any:
        return self._needs_a_list(super().visit_filter_projection(node, value))

    def _needs_a_list(self, projected: Any) -> Any:
        if projected is None and not self._fallbacks:
            raise TypeError("[] was applied to something that is not a list")
        return projected

    def visit_comparator(self, node: Any, value: Any) -> Any:
        # JMESPath makes `'150' > `100`` null, which a filter or `||` would then read as false.
        sides = [{"type": "literal", "value": self.visit(side, value)} for side in node["children"]]
        try:
            compared = super().visit_comparator(node | {"children": sides}, value)
        except TypeError:
            compared = None
        if compared is None and not self._fallbacks:
            raise TypeError("only two numbers or two texts can be ordered; wrap text in to_number()")
        return compared

    def visit_or_expression(self, node: Any, value: Any) -> Any:
        first, second = node["children"]
        left = self._visit_optional(first, value) if has_fallback(node) else self.visit(first, value)
        return self.visit(second, value) if self._is_false(left) else left  # type: ignore[attr-defined]

    def visit_function_expression(self, node: Any, value: Any) -> Any:
        if node["value"] != "not_null" or not node["children"]:
            return super().visit_function_expression(node, value)
        *optional, last = node["children"]
        found = (self._visit_optional(child, value) for child in optional)
        result = next((item for item in found if item is not None), None)
        return self.visit(last, value) if result is None else result

    def _visit_optional(self, node: Any, value: Any) -> Any:
        self._fallbacks += 1
        try:
            return self.visit(node, value)
        finally:
            self._fallbacks -= 1
