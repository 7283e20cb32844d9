"""Payloads as Temporal carries them.

Comitia writes its own JSON, so it works under whatever data converter an application has. Temporal's
default one would also sort keys, and so reorder a schema's fields and a table's columns.
"""

import json
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import BaseModel
from temporalio.api.common.v1 import Payload as RawPayload
from temporalio.common import RawValue

from comitia.protocol.payload import from_json

Request = TypeVar("Request", bound=BaseModel)
Response = TypeVar("Response", bound=BaseModel)


def encode(model: BaseModel, *, whole: bool = False) -> RawValue:
    """Encode a payload: `whole` for people to read, or without its defaults to keep history small."""
    return raw_json(model.model_dump_json(exclude_defaults=not whole))


def raw_json(text: str) -> RawValue:
    """Wrap JSON that is already written."""
    return RawValue(RawPayload(metadata={"encoding": b"json/plain"}, data=text.encode()))


def decode(model: type[Response], raw: RawValue) -> Response:
    """Decode a payload that Comitia wrote."""
    return model.model_validate(json.loads(raw.payload.data))


def decode_untrusted(raws: tuple[RawValue, ...]) -> dict[str, Any]:
    """Read the one JSON object that a caller sent.

    Raises:
        ValueError: They sent something else.
    """
    if len(raws) != 1:
        raise ValueError(f"Send one JSON object, not {len(raws)} values.")
    try:
        value = from_json(raws[0].payload.data)
    except ValueError as error:
        raise ValueError(f"It is not JSON ({error}). Send one JSON object.") from None
    if not isinstance(value, dict):
        raise ValueError(f"Send a JSON object, not {json.dumps(value)[:60]}.")
    return value


@dataclass(frozen=True)
class Activity(Generic[Request, Response]):
    """An activity's name and types, by which workflows and activities agree without importing each other."""

    name: str
    request: type[Request]
    response: type[Response]
