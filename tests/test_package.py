"""The shape of the package: what it exports, and which way its imports point."""

import grimp

import comitia
from tests.compatibility import python_api

# `Tool`, `RunInput` and `RunSummary` hand these to the worker and the store, and no document offers them.
ENGINE_TYPES = {"Binder", "Bound", "GuardVerdict", "RunRef", "Valid"}


def test_every_type_that_a_public_call_returns_is_exported():
    exported = [getattr(comitia, name) for name in comitia.__all__]
    homes = {f"{each.__module__}.{each.__qualname__}" for each in exported if isinstance(each, type)}
    returned = python_api.describe([f"comitia.{name}" for name in comitia.__all__])["classes"]
    assert "comitia.store.records.reading.RunReport" in returned
    assert [path for path in returned.keys() - homes if path.rpartition(".")[2] not in ENGINE_TYPES] == []


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions and under `TYPE_CHECKING` count too."""
    graph = grimp.build_graph("comitia", cache_dir=None)
    circled = {
        module
        for module in graph.modules
        if graph.find_upstream_modules(module) & graph.find_downstream_modules(module)
    }
    assert sorted(circled) == []
