"""What the fuzzers share. They are seeded and quick; FUZZ_EXAMPLES=5000 makes them random and long."""

import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

EXAMPLES = os.environ.get("FUZZ_EXAMPLES")
fuzzed = settings(
    max_examples=int(EXAMPLES or 60),
    derandomize=not EXAMPLES,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def soup(*pieces, size=14):
    """Text made mostly of a format's own pieces, which gets further into a parser than noise does."""
    piece = st.sampled_from(pieces)
    return st.lists(st.one_of(piece, piece, piece, st.text(max_size=2)), max_size=size).map("".join)


def json_of(leaves, keys, size=10):
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
        max_leaves=size,
    )


storable = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=6)
numbers = st.integers() | st.floats(allow_nan=False, allow_infinity=False)
json_values = json_of(st.none() | st.booleans() | numbers | storable, storable)
json_soup = soup(
    *'{}[],:" \n',
    '"a"',
    "1",
    "-",
    "1e999",
    "NaN",
    "null",
    r'"\ud800"',
    r'"\u0000"',
    "9" * 5000,
    "[" * 200,
    "]" * 200,
    "```",
    "```json\n",
)
