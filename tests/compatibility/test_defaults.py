"""Manifests, payloads and checkpoints leave their defaults out, so a default is part of the stored format."""

import pytest

from tests.compatibility.record_defaults import describe
from tests.compatibility.recordings import VERSIONS, read_json

pytestmark = pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)


def changes(then, now, old, new, place, seen=()):
    """List why the model `new` would not read and write what `old` did. Classes' names do not matter."""
    if (old, new) in seen:
        return []
    before, after, found = then["models"][old], now["models"][new], []
    if [name for name in after if name in before] != [name for name in before if name in after]:
        found.append(f"{place} has its fields in another order, which changes hashes")
    added = (name for name in after if name not in before)
    found += [f"{place}.{name} is new and has no default" for name in added if "default" not in after[name]]
    for name, was in before.items():
        here, field = f"{place}.{name}", after.get(name)
        if field is None:
            found.append(f"{here} is lost")
            continue
        if "default" in was and field.get("default", ...) != was["default"]:
            found.append(
                f"{here} had the default {was['default']!r}, and now has {field.get('default', ...)!r}"
            )
        if field.get("excluded") != was.get("excluded"):
            found.append(f"{here} is no longer written out as it was")
        if "choices" in field:
            found += [
                f"{here} lost {each!r}" for each in was.get("choices", []) if each not in field["choices"]
            ]
        for held in was.get("holds", []):
            options = (
                changes(then, now, held, each, here, (*seen, (old, new))) for each in field.get("holds", [])
            )
            found += min(options, key=len, default=[f"{here} no longer holds a model"])
    return found


def test_activities_and_definitions_keep_their_fields_and_defaults(version):
    then, now, found = read_json(version / "defaults.json"), describe(), []
    for name, old in then["names"].items():
        new = now["names"].get(name)
        found += changes(then, now, old, new, name) if new else [f"The {name} is lost"]
    assert found == []


def test_checkpoints_and_workflow_inputs_keep_their_fields_and_defaults(version):
    """These have no lasting name, so each is compared with the models that share the most fields with it."""
    then, now, found = read_json(version / "defaults.json"), describe(), []
    for old, fields in then["models"].items():
        shared = {new: len(fields.keys() & others.keys()) for new, others in now["models"].items()}
        most = max(shared.values())
        heirs = [old] if old in shared else [new for new, count in shared.items() if count == most]
        found += min((changes(then, now, old, new, old) for new in heirs), key=len)
    assert found == []
