"""The most tokens that a text can count, whichever model reads it."""

import unicodedata
from collections import Counter

# A mark can split the composed letter before it into a longer form.
_MARK_BYTES = 4
# Counting holds the interpreter, so other threads get their turn between pieces of this length.
_PIECE = 200_000


def most_tokens(text: str) -> int:
    """Bound a text's tokens. None is shorter than a byte, but a tokenizer may normalise the text first.

    That can lengthen it: U+FDFA has 3 bytes, and 33 in the form NFKC.
    """
    if text.isascii():
        return len(text)
    # Normalising the whole text would take quadratic time on a long run of combining marks.
    counts: Counter[str] = Counter()
    for start in range(0, len(text), _PIECE):
        counts.update(text[start : start + _PIECE])
    return sum(count * _most_bytes(character) for character, count in counts.items())


def _most_bytes(character: str) -> int:
    forms = (character, unicodedata.normalize("NFKC", character))
    longest = max(len(form.encode(errors="surrogatepass")) for form in forms)
    return longest + (_MARK_BYTES if unicodedata.combining(character) else 0)
