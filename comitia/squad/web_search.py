"""What Claude's own web search may be limited to, and how its usage grows.

The API runs the model again after each search, and bills the whole conversation each time. So a request's
input is read once more for each search, and each result once more for every search after it.
"""

import re
from typing import Annotated

from pydantic import AfterValidator

# The API pauses a turn after this many rounds of searching.
_MOST_ROUNDS = 10
# Recorded searches gave 7,000 tokens on average, and 11,500 at most. Few searches average out less well.
_RESULT_TOKENS = 10_000
LEAST_SEARCH_TOKENS = 20_000
# The API's own instructions for the tool, which every reading includes.
_INSTRUCTION_TOKENS = 2_000
_DOMAIN = re.compile(r"[a-z0-9-]+(?:\.[a-z0-9-]+)*(?:/[!-~]*)?", re.IGNORECASE | re.ASCII)


def readings(searches: int) -> int:
    """Return how often one request's input is billed, if it makes this many searches."""
    return min(searches, _MOST_ROUNDS) + 1


def search_allowance(searches: int) -> int:
    """Return the tokens to reserve for a request's searches. It is no bound: results have no known size."""
    if not searches:
        return 0
    times = readings(searches)
    results = max(searches * LEAST_SEARCH_TOKENS, _RESULT_TOKENS * times * (times - 1) // 2)
    return results + times * _INSTRUCTION_TOKENS


def _domain(given: str) -> str:
    if not _DOMAIN.fullmatch(given):
        raise ValueError(
            f"'{given[:80]}' is not a domain. Write it like example.com or example.com/blog: in ASCII, with "
            "no https:// and no wildcard in the host. Its subdomains are included."
        )
    return given


Domain = Annotated[str, AfterValidator(_domain)]
