"""What a Python callable takes from its caller, whichever way it was written."""

import inspect
import sys
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import Parameter
from types import SimpleNamespace
from typing import Any

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True)
class Signature:
    """A callable's open parameters.

    Attributes:
        source: The function or class that declares them.
        bound: What a `partial` or a method has already given, by parameter.
    """

    source: Any
    parameters: dict[str, Parameter]
    returns: Any = Parameter.empty
    bound: dict[str, Any] = field(default_factory=dict)

    def resolve(self, annotation: Any) -> Any:
        """Evaluate an annotation. They are read one by one, so that one which is not needed cannot fail.

        Raises:
            NameError: It names something that its module lacks.
        """
        if annotation is Parameter.empty:
            return Any
        module = sys.modules.get(getattr(self.source, "__module__", ""))
        names = getattr(self.source, "__globals__", vars(module) if module else {})
        generic = {one.__name__: one for one in getattr(self.source, "__type_params__", ())}
        holder = SimpleNamespace(__annotations__={"hint": annotation})
        return typing.get_type_hints(holder, names, generic, include_extras=True)["hint"]

    def arrange(self, values: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Split values by name into those to pass by position and the rest."""
        first = [name for name, one in self.parameters.items() if one.kind is Parameter.POSITIONAL_ONLY]
        return [values[name] for name in first], {k: v for k, v in values.items() if k not in first}

    def given(self, /, *arguments: Any, **keywords: Any) -> "Signature":
        """Return what is left open once these are given."""
        names = [name for name, one in self.parameters.items() if one.kind in _POSITIONAL]
        bound = dict(zip(names, arguments, strict=False)) | keywords
        left = {name: one for name, one in self.parameters.items() if name not in bound}
        return replace(self, parameters=left, bound=self.bound | bound)


def layers_of(function: Any) -> Iterator[Any]:
    """Yield a callable, and each one that it wraps or binds."""
    while function is not None:
        yield function
        function = _inner(function)


def _inner(function: Any) -> Any:
    if isinstance(function, partial):
        return function.func
    if inspect.ismethod(function):
        return function.__func__
    if inspect.isclass(function):
        return None
    if wrapped := getattr(function, "__wrapped__", None):
        return wrapped
    return (
        function.__call__ if inspect.isfunction(inspect.getattr_static(function, "__call__", None)) else None
    )


def signature_of(function: Callable[..., Any]) -> Signature:
    """Read a callable. `inspect.signature` would offer a caller the keywords that a `partial` has bound."""
    inner = _inner(function)
    if isinstance(function, partial):
        return signature_of(inner).given(*function.args, **function.keywords)
    if inspect.ismethod(function):
        return signature_of(inner).given(function.__self__)
    if inner is None:
        return _declared(function, inspect.signature(function))
    wrapped = signature_of(inner)
    if not inspect.isfunction(function):
        return wrapped
    own = _declared(wrapped.source, inspect.signature(function, follow_wrapped=False))
    variadic = {one.kind for one in own.parameters.values() if one.kind in _VARIADIC}
    if not variadic:
        # A decorator that spells out its parameters may supply others of the function's itself.
        return replace(own, bound=wrapped.bound)
    if Parameter.VAR_KEYWORD in variadic:
        return wrapped
    by_position = {
        name: one.replace(kind=Parameter.POSITIONAL_ONLY) if one.kind in _POSITIONAL else one
        for name, one in wrapped.parameters.items()
    }
    return replace(wrapped, parameters=by_position)


def _declared(source: Any, signature: inspect.Signature) -> Signature:
    returns = source if inspect.isclass(source) else signature.return_annotation
    return Signature(source, dict(signature.parameters), returns)


def name_and_doc(function: Any) -> tuple[str, str | None]:
    """Return what a callable is called, and its docstring."""
    for layer in layers_of(function):
        if isinstance(name := getattr(layer, "__name__", None), str):
            return name, inspect.getdoc(layer)
        if not isinstance(layer, partial) and not hasattr(layer, "__wrapped__"):
            return type(layer).__name__, type(layer).__call__.__doc__ or inspect.getdoc(layer)
    return type(function).__name__, None


def runs_on_loop(function: Any) -> bool:
    """Tell whether calling it does nothing but make a coroutine or an async generator."""
    for layer in layers_of(function):
        if inspect.isfunction(layer):
            return inspect.iscoroutinefunction(layer) or inspect.isasyncgenfunction(layer)
    return inspect.iscoroutinefunction(function)
