"""What request bodies share."""

import base64
import math
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from comitia.errors import InputError
from comitia.protocol.payload import repaired

MAX_DEPTH = 64


class Body(BaseModel):
    """A request's JSON. An unknown field is a mistake."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _storable(cls, data: Any) -> Any:
        if isinstance(data, bytes):
            raise ValueError("Send JSON, with the header 'Content-Type: application/json'")
        _require_plain(data, MAX_DEPTH)
        return repaired(data)


def _require_plain(data: Any, depth: int) -> None:
    if depth < 0:
        raise ValueError(f"It is nested more than {MAX_DEPTH} levels deep. Flatten it")
    if isinstance(data, float) and not math.isfinite(data):
        raise ValueError("JSON has no NaN or infinity. Send null or text")
    for item in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        _require_plain(item, depth - 1)


class Upload(Body):
    """A file, with its content in base64."""

    name: str = Field(min_length=1, max_length=255)
    base64: str

    def content(self) -> bytes:
        """Return the file's bytes."""
        try:
            return base64.b64decode("".join(self.base64.split()), validate=True)
        except ValueError:
            raise InputError(f"The content of {self.name} is not base64. Encode it.") from None
