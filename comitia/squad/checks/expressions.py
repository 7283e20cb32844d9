"""Follows a JMESPath expression through shapes, to find what it can never find in a run."""

from collections.abc import Collection, Mapping
from typing import Any

import jmespath
from jmespath.functions import Functions

from comitia.errors import did_you_mean
from comitia.squad.references import CONDITION_FUNCTIONS, has_fallback
from comitia.squad.shapes import BOOLEAN, NUMBER, TEXT, UNKNOWN, StaticShape, either, in_words

_FUNCTIONS: dict[str, Any] = Functions.FUNCTION_TABLE
_RESULTS = {
    **dict.fromkeys(CONDITION_FUNCTIONS, BOOLEAN),
    **dict.fromkeys(("abs", "avg", "ceil", "floor", "length", "sum", "to_number"), NUMBER),
    **dict.fromkeys(("join", "to_string", "type"), TEXT),
}


class ExpressionChecker:
    """Gives the shape of expressions in one scope, and collects their `mistakes`."""

    def __init__(
        self,
        input: StaticShape,
        steps: Mapping[str, StaticShape] | None,
        all_ids: Collection[str],
        context: StaticShape = UNKNOWN,
    ) -> None:
        self.mistakes: list[str] = []
        self._steps = StaticShape("object", steps)
        self._root = StaticShape(
            "object", {"task": TEXT, "input": input, "context": context, "steps": self._steps}
        )
        self._all_ids = all_ids
        self._expression = ""

    def follow(self, expression: str) -> StaticShape:
        """Return what is known of the expression's value."""
        self._expression = expression
        try:
            return self._visit(jmespath.compile(expression).parsed, self._root, False)
        except RecursionError:
            return self._mistake("it is nested too deeply. Simplify it.")

    def _mistake(self, reason: str) -> StaticShape:
        self.mistakes.append(f"In '{self._expression}', {reason}")
        return UNKNOWN

    def _visit(self, node: Any, shape: StaticShape, optional: bool) -> StaticShape:
        kind, children = node["type"], node["children"]
        match kind:
            case "field":
                return self._field(node["value"], shape, optional)
            case "subexpression" | "index_expression" | "pipe":
                for child in children:
                    shape = self._visit(child, shape, optional)
                return shape
            case "identity" | "current" | "slice":
                return shape
            case "index":
                return self._items(shape, optional)
            case "flatten":
                items = self._items(self._visit(children[0], shape, optional), optional)
                return StaticShape("array", items=items.items if items.type == "array" else items)
            case "projection" | "filter_projection":
                items = self._items(self._visit(children[0], shape, optional), optional)
                projected, *_ = [self._visit(child, items, optional) for child in children[1:]]
                return StaticShape("array", items=projected)
            case "value_projection":
                self._visit(children[0], shape, optional)
                return StaticShape("array", items=self._visit(children[1], UNKNOWN, optional))
            case "multi_select_dict":
                return StaticShape(
                    "object", {p["value"]: self._visit(p["children"][0], shape, optional) for p in children}
                )
            case "function_expression":
                return self._function(node["value"], children, shape, optional)
            case "or_expression":
                first = self._visit(children[0], shape, optional or has_fallback(node))
                return either(first, self._visit(children[1], shape, optional))
        found = [self._visit(child, UNKNOWN if kind == "expref" else shape, optional) for child in children]
        if kind == "multi_select_list":
            return StaticShape("array", items=either(*found))
        return BOOLEAN if kind in ("comparator", "not_expression") else UNKNOWN

    def _field(self, name: str, shape: StaticShape, optional: bool) -> StaticShape:
        if shape.fields is not None and name in shape.fields:
            return shape.fields[name]
        if shape is self._root:
            hint = did_you_mean(name, shape.fields or ())
            return self._mistake(f"'{name}' is not where a reference starts. {hint} Text goes in 'quotes'.")
        if shape is self._steps and shape.fields is not None:
            if name not in self._all_ids:
                hint = did_you_mean(name, shape.fields) if shape.fields else "Give an earlier stage that id."
                return self._mistake(f"no step has the id '{name}'. {hint}")
            if not optional:
                return self._mistake(
                    f"the step '{name}' cannot be seen from here. Refer to an earlier stage of this pipeline "
                    "or of one around it. Delegates and the tasks of a plan see none."
                )
        if optional or shape.type is None or (shape.type == "object" and shape.fields is None):
            return UNKNOWN
        if shape.fields is not None:
            return self._mistake(f"there is no field '{name}'. {did_you_mean(name, shape.fields)}")
        remedy = f"Write [].{name}." if shape.type == "array" else "Give its source an output with fields."
        return self._mistake(f"'{name}' is looked for in {in_words(shape)}, which has no fields. {remedy}")

    def _items(self, shape: StaticShape, optional: bool) -> StaticShape:
        if shape.type not in (None, "array") and not optional:
            return self._mistake(f"[] is applied to {in_words(shape)}. Apply it to a list.")
        return shape.items or UNKNOWN

    def _function(self, name: str, arguments: list[Any], shape: StaticShape, optional: bool) -> StaticShape:
        if name not in _FUNCTIONS:
            return self._mistake(f"there is no function '{name}'. {did_you_mean(name, _FUNCTIONS)}")
        signature = _FUNCTIONS[name]["signature"]
        if len(arguments) < len(signature) or (
            len(arguments) > len(signature) and not signature[-1].get("variadic")
        ):
            return self._mistake(f"{name}() is given {len(arguments)} arguments. Give it {len(signature)}.")
        found = [
            self._visit(argument, shape, optional or (name == "not_null" and argument is not arguments[-1]))
            for argument in arguments
        ]
        if name in ("map", "sort_by", "max_by", "min_by"):
            key, listed = (arguments[0], found[1]) if name == "map" else (arguments[1], found[0])
            items = listed.items or UNKNOWN
            keyed = self._visit(key["children"][0], items, optional) if key["type"] == "expref" else UNKNOWN
            return {"map": StaticShape("array", items=keyed), "sort_by": listed}.get(name, items)
        if name in ("reverse", "sort") and found[0].type == "array":
            return found[0]
        return _RESULTS.get(name, UNKNOWN)
