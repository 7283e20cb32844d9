"""Tells which part of a request the API has refused, where the call can be made again without it."""

import re
from typing import Literal

# A request can do without these: the enforced output format, tools' own schemas, and notes between calls.
Feature = Literal["format", "tool_schemas", "notes"]

# The API gives these no error code. Bedrock words them in its own way.
_TOO_LONG = re.compile(
    r"(prompt|input) is too long|exceeds? (the )?context (limit|window)|request_too_large", re.IGNORECASE
)
_FEATURES: dict[Feature, re.Pattern[str]] = {
    "tool_schemas": re.compile(r"tools\.[\w.-]{0,140}input_schema"),
    "format": re.compile(
        r"output_config\.format|output.format|structured output|grammar"
        r"|schemas? (is too complex|contains? too)",
        re.IGNORECASE,
    ),
    "notes": re.compile(
        r"thinking\.(\w+\.)?(display|type)|thinking: |adaptive thinking|anthropic.beta|beta flag",
        re.IGNORECASE,
    ),
}


def is_too_long(message: str) -> bool:
    """Tell whether a rejection says that the conversation does not fit the model."""
    return bool(_TOO_LONG.search(message))


def refused_feature(message: str) -> Feature | None:
    """Return the part of the request that a rejection blames, if the request can do without it."""
    return next((feature for feature, words in _FEATURES.items() if words.search(message)), None)
