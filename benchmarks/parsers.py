"""How the time of each parser of outside text grows, on the texts that are worst for it.

python -m benchmarks.parsers [--only WORD] [--rounds 5]

It exits with 1 if ten times the text takes more than fifteen times as long.
"""

import argparse
import gc
import sys
import time
from contextlib import suppress

from benchmarks import hard_documents, hard_texts
from benchmarks.hard_texts import Case
from comitia.errors import ComitiaError

CASES = [*hard_texts.CASES, *hard_documents.CASES]
GROWTH = 10
MOST_RATIO = 15
# A quicker call is repeated, so that the clock's own grain does not count.
LEAST_SECONDS = 0.005
# A miss is measured again, since another process can spoil every round of one try.
TRIES = 3


def seconds(case: Case, text: object) -> float:
    """Return the processor time of one call. A refusal counts as an answer."""
    calls, began = 0, time.process_time()
    while not calls or time.process_time() - began < LEAST_SECONDS:
        with suppress(ComitiaError, ValueError):
            case.parse(text)
        calls += 1
    return (time.process_time() - began) / calls


def outcome(case: Case) -> str:
    """Say how the longer text ends, which shows that a case reaches the code that it is meant for."""
    try:
        case.parse(case.text(GROWTH * case.size))
    except (ComitiaError, ValueError) as error:
        return " ".join(str(error).split())[-70:]
    return "read"


def measure(case: Case, rounds: int) -> tuple[float, float]:
    texts = case.text(case.size), case.text(GROWTH * case.size)
    small = large = float("inf")
    for _ in range(TRIES):
        for _ in range(rounds):
            small, large = min(small, seconds(case, texts[0])), min(large, seconds(case, texts[1]))
        gc.collect()
        if large / small <= MOST_RATIO:
            break
    return small, large


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="Run the cases whose names hold this.")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    # The collector's pauses depend on all that the process holds, and not on the parser.
    gc.disable()
    ratios = {}
    for case in (case for case in CASES if options.only in case.name):
        small, large = measure(case, options.rounds)
        ratios[case.name] = ratio = large / small
        verdict = outcome(case) if ratio <= MOST_RATIO else "MISSED"
        print(
            f"{case.name:<52} {small * 1000:9.3f} ms {large * 1000:9.3f} ms {ratio:6.1f} {verdict}",
            flush=True,
        )
    worst = max(ratios, key=ratios.get)
    print(f"{len(ratios)} cases. Highest ratio: {ratios[worst]:.1f} ({worst}). Target: {MOST_RATIO}.")
    return int(ratios[worst] > MOST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
