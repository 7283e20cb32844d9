"""Finding the JSON value in a model's reply."""

import re
from typing import Any

from comitia.protocol.payload import TooDeepError, from_json

_FENCE = "```"
_OPENING_FENCE = re.compile(r"```[A-Za-z]*+[^\S\n]*+\n")


def parse_json(text: str) -> Any:
    """Read JSON, alone or as the one fenced block in a reply.

    Raises:
        ValueError: There is none.
    """
    fenced = _fenced_blocks(text)
    for candidate in (text, *fenced) if len(fenced) == 1 else (text,):
        try:
            return from_json(candidate)
        except TooDeepError:
            raise
        except ValueError:
            continue
    raise ValueError("it is not JSON")


def _fenced_blocks(text: str) -> list[str]:
    """Return what stands between each pair of code fences, reading the text once."""
    blocks, position = [], 0
    while opening := _OPENING_FENCE.search(text, position):
        closing = text.find(_FENCE, opening.end())
        if closing < 0:
            break
        blocks.append(text[opening.end() : closing].strip())
        position = closing + len(_FENCE)
    return blocks
