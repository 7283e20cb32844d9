"""The base of all payloads, and how they are put on the wire."""

import json
import re
from hashlib import sha256
from typing import Any

from pydantic import BaseModel, ConfigDict

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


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


def to_json(value: Any) -> str:
    """Write JSON compactly, with keys in their own order."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def digest(*parts: Any) -> str:
    """Hash JSON values into an id."""
    return sha256(to_json(parts).encode()).hexdigest()[:32]
