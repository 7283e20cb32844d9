"""The base of all payloads, and how they are put on the wire."""

import json
import math
import re
from hashlib import sha256
from typing import Any

from pydantic import BaseModel, ConfigDict

from comitia.formats.inputs import is_deeper

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
# Above a squad's own limit, and well below the depth at which pydantic refuses to write a payload.
MAX_JSON_DEPTH = 128


class Payload(BaseModel):
    """Plain data. Unknown fields are ignored, so that an older worker can read a newer one's."""

    model_config = ConfigDict(defer_build=True)

    def compact(self) -> dict[str, Any]:
        """Return the payload as JSON without its defaults."""
        return self.model_dump(mode="json", exclude_defaults=True)


def repaired(value: Any) -> Any:
    """Replace NULs and lone surrogates, which JSON allows and databases and the API do not."""
    if isinstance(value, str):
        return _UNSTORABLE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {repaired(key): repaired(item) for key, item in value.items()}
    return [repaired(item) for item in value] if isinstance(value, list | tuple) else value


class TooDeepError(ValueError):
    """JSON is nested more than `MAX_JSON_DEPTH` levels deep."""


def from_json(text: str | bytes) -> Any:
    """Read JSON that someone else wrote into a value that can be stored and carried.

    Raises:
        ValueError: It is not JSON, has a number that JSON cannot hold, or is nested too deeply.
    """
    try:
        value = json.loads(text, parse_float=_finite, parse_constant=_finite)
        if not is_deeper(value, MAX_JSON_DEPTH):
            return repaired(value)
    except RecursionError:
        pass
    raise TooDeepError(f"it is nested more than {MAX_JSON_DEPTH} levels deep")


def _finite(literal: str) -> float:
    if not math.isfinite(number := float(literal)):
        raise ValueError(f"{literal[:40]} is not a number")
    return number


def to_json(value: Any) -> str:
    """Write JSON compactly, with keys in their own order."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def digest(*parts: Any) -> str:
    """Hash JSON values into an id."""
    return sha256(to_json(parts).encode()).hexdigest()[:32]


def unordered_digest(*parts: Any) -> str:
    """Hash JSON values into an id that does not depend on the order of their keys."""
    return digest(json.dumps(parts, sort_keys=True))
