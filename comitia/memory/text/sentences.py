"""Cut a text into sentences."""

import re
import textwrap

_LONGEST_SENTENCE = 400
_SENTENCE_END = re.compile(
    # After closing punctuation, at a blank line, or before an item of a list or a row of a table.
    r"(?<=[^\d\s][.!?])\s+(?![a-z])|(?<=\d\d[.!?])\s+(?![a-z])|(?<=[。！？])"
    r"| … |\n\s*\n|\n(?=\s*(?:[-*+|]|\d+\.)\s)"
)


def sentences(text: str) -> list[str]:
    found = []
    for sentence in filter(None, map(str.strip, _SENTENCE_END.split(text))):
        is_short = len(sentence) <= _LONGEST_SENTENCE
        found += (
            [sentence] if is_short else textwrap.wrap(sentence, _LONGEST_SENTENCE, break_on_hyphens=False)
        )
    return found
