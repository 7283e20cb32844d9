"""Describes public Python objects, and the classes that they return, and finds what a later version broke.

An object is found by importing its public path, so it may move. Griffe reads what only the source shows
(instance attributes and return types), and judges the signatures.
"""

import dataclasses
import dis
import enum
import inspect
import pkgutil
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Unpack, get_args, get_origin

import griffe
from pydantic import BaseModel

import comitia

# Public objects hold these, but no document offers them.
_INTERNAL_CLASSES = {"Code", "Connection", "Services", "Store"}
# Where a `**options: Any` goes, since nothing in its signature says so.
_PASSED_ON = {"Harness.serve": "comitia.serve", "tool": "comitia.squad.tools.Tool"}
_LISTED = {"ChildRun.decide": ["comment", "edit", "budget"]}
_BESIDE_FIELDS = {"Squad": ["tools", "deps"]}
_UNPINNED = "..."
_KINDS = {
    inspect.Parameter.POSITIONAL_ONLY: "positional-only",
    inspect.Parameter.POSITIONAL_OR_KEYWORD: "positional or keyword",
    inspect.Parameter.VAR_POSITIONAL: "variadic positional",
    inspect.Parameter.KEYWORD_ONLY: "keyword-only",
    inspect.Parameter.VAR_KEYWORD: "variadic keyword",
}


@cache
def _package():
    # A folder of that name in the working directory may hold another version than the one imported.
    root = Path(comitia.__file__).parents[1]
    return griffe.load("comitia", search_paths=[root], try_relative_path=False, allow_inspection=False)


def _is_ours(value):
    return (getattr(value, "__module__", None) or "").startswith("comitia.")


def _source(value):
    with suppress(KeyError):
        return _package()[f"{value.__module__.removeprefix('comitia.')}.{value.__qualname__}"]
    return None


def _default(parameter):
    if parameter.default is parameter.empty:
        return None
    is_plain = isinstance(parameter.default, str | int | float | None)
    return repr(parameter.default) if is_plain else _UNPINNED


def _fields(model):
    return {name: None if field.is_required() else _UNPINNED for name, field in model.model_fields.items()}


def _keywords_behind(target, parameter):
    """Return the names that a `**options` stands for, with their defaults, or None if nothing says."""
    if get_origin(parameter.annotation) is Unpack:
        return dict.fromkeys(get_args(parameter.annotation)[0].__annotations__, _UNPINNED)
    if inspect.isclass(target) and issubclass(target, BaseModel):
        return _fields(target) | dict.fromkeys(_BESIDE_FIELDS.get(target.__name__, ()), _UNPINNED)
    if target.__module__ == comitia.roles.__name__:
        return dict.fromkeys(comitia.Agent.model_fields, _UNPINNED)
    if target.__qualname__ in _LISTED:
        return dict.fromkeys(_LISTED[target.__qualname__], _UNPINNED)
    with suppress(KeyError, ImportError, AttributeError):
        taken = _parameters(pkgutil.resolve_name(_PASSED_ON[target.__qualname__]))
        return {name: default for name, (kind, default) in taken.items() if kind == "keyword-only"}
    return None


def _parameters(target):
    """Return each parameter's kind and default, with `**options` spelled out."""
    function, found = target.__init__ if inspect.isclass(target) else target, {}
    if not _is_ours(function) and hasattr(target, "model_fields"):
        return {name: ["keyword-only", default] for name, default in _fields(target).items()}
    for name, parameter in inspect.signature(function).parameters.items():
        if name == "self":
            continue
        if parameter.kind is parameter.VAR_POSITIONAL and hasattr(target, "positional"):
            for field in target.positional:
                is_rest = field.startswith("*")
                kind, default = (
                    ("variadic positional", "()")
                    if is_rest
                    else ("positional or keyword", _fields(target)[field])
                )
                found[field] = [kind, default]
        elif parameter.kind is parameter.VAR_POSITIONAL:
            found[f"*{name}"] = [_KINDS[parameter.kind], "()"]
        elif parameter.kind is not parameter.VAR_KEYWORD:
            found[name] = [_KINDS[parameter.kind], _default(parameter)]
        elif (keywords := _keywords_behind(target, parameter)) is None:
            found["**"] = [_KINDS[parameter.kind], "{}"]
        else:
            for key, default in keywords.items():
                found.setdefault(key, ["keyword-only", _UNPINNED if f"*{key}" in found else default])
    # A caller never writes the name of `*arguments`.
    return {
        "*" if kind == "variadic positional" else name: [kind, default]
        for name, (kind, default) in found.items()
    }


def _classes_in(annotation, classes):
    found = []
    for part in annotation.iterate(flat=True) if isinstance(annotation, griffe.Expr) else ():
        if isinstance(part, griffe.ExprName) and part.canonical_path.startswith("comitia."):
            with suppress(AttributeError, ImportError, ValueError):
                value = pkgutil.resolve_name(part.canonical_path)
                if inspect.isclass(value) and _is_ours(value) and value.__name__ not in _INTERNAL_CLASSES:
                    found.append(_describe_class(value, classes))
    return found


def _describe_function(function, classes):
    source = _source(inspect.unwrap(function))
    return {"takes": _parameters(function), "gives": _classes_in(getattr(source, "returns", None), classes)}


def _describe_class(cls, classes):
    key = f"{cls.__module__}.{cls.__qualname__}"
    if key in classes:
        return key
    classes[key] = members = {}
    declared = {
        *getattr(cls, "model_fields", ()),
        *(cls.__dataclass_fields__ if dataclasses.is_dataclass(cls) else ()),
    }
    for base in filter(_is_ours, reversed(cls.__mro__)):
        # Griffe misses the attributes that an assignment unpacks into.
        code = dis.get_instructions(base.__init__) if _is_ours(base.__init__) else ()
        for name in (each.argval for each in code if each.opname == "STORE_ATTR"):
            if not name.startswith("_"):
                members.setdefault(name, {})
        for name, source in getattr(_source(base), "members", {}).items():
            is_protocol = name.strip("_") in ("call", "enter", "exit", "aenter", "aexit", "iter", "aiter")
            if (name.startswith("_") and not is_protocol) or name in (
                "model_config",
                "positional",
                "shorthand",
            ):
                continue
            value = getattr(cls, name, None)
            if isinstance(value, enum.Enum):
                members[name] = {"value": value.value}
            elif inspect.isfunction(value) or inspect.ismethod(value):
                members[name] = _describe_function(value, classes)
            elif name in declared or "property" in source.labels:
                members[name] = {"gives": _classes_in(source.annotation, classes)}
            else:
                members[name] = {}
    return key


def describe(paths):
    """Describe what each path leads to. A path that cannot be imported is left out."""
    names, classes = {}, {}
    for path in paths:
        parent, _, name = path.rpartition(".")
        try:
            value = getattr(pkgutil.resolve_name(parent), name, None) or pkgutil.resolve_name(path)
        except (ImportError, AttributeError):
            continue
        if inspect.isclass(value):
            names[path] = {"gives": [_describe_class(value, classes)]}
            if issubclass(value, BaseException):
                names[path]["caught_as"] = [base.__name__ for base in value.__mro__[1:-2]]
            if _is_ours(value.__init__) or issubclass(value, BaseModel):
                names[path]["takes"] = _parameters(value)
        elif inspect.isfunction(inspect.unwrap(value)):
            names[path] = _describe_function(inspect.unwrap(value), classes)
        else:
            names[path] = {}
    return {"names": names, "classes": classes}


def _signature_breaks(before, after, place):
    def module(parameters):
        listed = (
            griffe.Parameter(name, kind=griffe.ParameterKind(kind), default=default)
            for name, (kind, default) in parameters.items()
        )
        holder = griffe.Module("holder")
        holder.set_member("function", griffe.Function("function", parameters=griffe.Parameters(*listed)))
        return holder

    before = dict(before)
    for name in before.keys() & after.keys():
        defaults = (before[name][1], after[name][1])
        if _UNPINNED in defaults and None not in defaults:
            before[name] = [before[name][0], after[name][1]]
    return [
        f"{place}({(each.old_value or each.new_value).name}): {each.kind.value}"
        for each in griffe.find_breaking_changes(module(before), module(after))
    ]


def breaks(then, now):
    """List what a program written for `then` would miss in `now`."""
    found, compared = [], set()

    def compare(before, after, place):
        if after is None:
            found.append(f"{place} is lost")
            return
        if "takes" in before:
            found.extend(_signature_breaks(before["takes"], after.get("takes", {}), place))
        if before.get("value") != after.get("value"):
            found.append(f"{place} has another value")
        bases = after.get("caught_as", [])
        found.extend(
            f"{place} is no longer a {base}" for base in before.get("caught_as", []) if base not in bases
        )
        for old in before.get("gives", []):
            members = then["classes"][old]
            heirs = {new: len(members.keys() & now["classes"][new].keys()) for new in after.get("gives", [])}
            new = max(heirs, key=heirs.get, default=None)
            if new is None:
                found.append(f"{place} no longer gives a {old.rpartition('.')[2]}")
            elif (old, new) not in compared:
                compared.add((old, new))
                for name, member in members.items():
                    compare(member, now["classes"][new].get(name), f"{old.rpartition('.')[2]}.{name}")

    for path, before in then["names"].items():
        compare(before, now["names"].get(path), path)
    return found
