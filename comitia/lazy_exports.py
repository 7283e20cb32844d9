"""Lets a package name its exports once, as imports under `if TYPE_CHECKING`, and load each at first use."""

import ast
import pkgutil
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any


@cache
def exports_of(package: str) -> dict[str, str]:
    """Map each name that the package imports as `NAME as NAME` to the module that it comes from."""
    source = pkgutil.get_data(package, "__init__.py") or b""
    imports = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom))
    return {each.name: str(node.module) for node in imports for each in node.names if each.asname}


def lazy_exports(package: str) -> tuple[list[str], Callable[[str], Any], Callable[[], list[str]]]:
    """Return the package's `__all__`, `__getattr__` and `__dir__`."""
    modules = exports_of(package)

    def load(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module '{package}' has no attribute '{name}'")
        module = import_module(modules[name])
        return getattr(module, name) if hasattr(module, name) else import_module(f"{modules[name]}.{name}")

    return sorted(modules), load, lambda: sorted(modules)
