"""Cut a text into sentences. A row of a table counts as one."""

import re

_LONGEST_SENTENCE = 400
_ROW = re.compile(r"^(\|.*\|) *$", re.MULTILINE)
_SENTENCE_END = re.compile(
    # After closing punctuation, at a blank line, or before an item of a list or a row of a table.
    r"(?<=[^\d\s][.!?])\s+(?![a-z])|(?<=\d\d[.!?])\s+(?![a-z])|(?<=[。！？])"
    r"| … |\n\s*\n|\n(?=\s*(?:[-*+|]|\d+\.)\s)"
)
_PART = re.compile(rf"\S.{{0,{_LONGEST_SENTENCE - 1}}}(?<=\S)(?!\S)|\S{{{_LONGEST_SENTENCE}}}", re.DOTALL)


def sentences(text: str) -> list[str]:
    found = []
    for index, part in enumerate(_ROW.split(text)):
        is_row = index % 2
        found += (
            [part] if is_row else [p for piece in _SENTENCE_END.split(part) for p in _PART.findall(piece)]
        )
    return found
