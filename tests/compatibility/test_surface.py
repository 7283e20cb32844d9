"""What a release offered to programs, scripts and operators is still there."""

import pytest

from tests.compatibility import python_api
from tests.compatibility.record_surface import LISTS
from tests.compatibility.recordings import VERSIONS, read_json

every_version = pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)


@every_version
def test_public_names_and_signatures_are_kept(version):
    then = read_json(version / "python.json")
    assert python_api.breaks(then, python_api.describe(then["names"])) == []


@every_version
@pytest.mark.parametrize("kind", LISTS)
def test_nothing_is_lost_or_newly_required(version, kind):
    then, now = set(read_json(version / "surface.json")[kind]), set(LISTS[kind]())
    assert sorted(line for line in then - now if not line.endswith("!")) == []
    assert sorted(line for line in now - then if line.endswith("!") and line.partition(":")[0] in then) == []


KEYWORDS = {"name": ["positional or keyword", None], "tier": ["keyword-only", "..."]}


@pytest.mark.parametrize(
    ("takes", "is_broken"),
    [
        (KEYWORDS | {"tier": ["keyword-only", "'standard'"], "new": ["keyword-only", "None"]}, False),
        (KEYWORDS | {"tier": ["positional or keyword", "None"]}, False),
        ({"name": KEYWORDS["name"]}, True),
        (KEYWORDS | {"tier": ["keyword-only", None]}, True),
        (KEYWORDS | {"new": ["keyword-only", None]}, True),
        (KEYWORDS | {"name": ["keyword-only", None]}, True),
        ({"first": ["positional or keyword", "None"]} | KEYWORDS, True),
    ],
)
def test_a_signature_may_only_grow(takes, is_broken):
    then, now = ({"names": {"f": {"takes": each}}} for each in (KEYWORDS, takes))
    assert bool(python_api.breaks(then, now)) == is_broken
