"""Finds the modules of a package, so that adding a pattern, an activity or a command takes one file."""

import pkgutil
from importlib import import_module
from types import ModuleType


def import_all(package: str) -> list[ModuleType]:
    """Import each module directly inside a package, in order of name."""
    found = pkgutil.iter_modules(import_module(package).__path__)
    return [import_module(f"{package}.{name}") for _, name, _ in found if not name.startswith("_")]
