"""Turn text into index terms."""

import functools
import re
import threading

import regex
import Stemmer  # type: ignore[import-not-found]

from comitia.errors import InputError, did_you_mean
from comitia.formats.text import normalized
from comitia.formats.text import without_accents as fold
from comitia.memory.text.stop_words import STOP_WORDS

NO_LANGUAGE = "none"
_UNSTEMMED = {NO_LANGUAGE, "chinese", "japanese", "korean", "thai", "ukrainian", "vietnamese"}
_CODES = {"en": "english", "pt": "portuguese", "pl": "polish"}

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
_WORD = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]+"
_TOKEN = regex.compile(rf"([{_UNSPACED}]+)|({_WORD}(?:[-/_.~]{_WORD})*(?:\+\+|#)?)", regex.V1)
# _TOKEN for ASCII text, several times faster.
_ASCII_TOKEN = re.compile(r"()([a-z0-9]+(?:[-/_.~][a-z0-9]+)*(?:\+\+|#)?)")
_PART = regex.compile(_WORD, regex.V1)
_CODE_SIGN = regex.compile(r"[\d_~+#]")
_DASH = regex.compile("[\u2010-\u2013\u2212]")
_INVISIBLE = regex.compile("[\u00ad\u200b-\u200d\u2060]")

# The spellings under which one word is indexed.
Term = tuple[str, ...]


def check_language(language: str) -> str:
    """Return a language's standard name, or refuse one that has no analyser."""
    name = language.strip().lower()
    name = _CODES.get(name, name)
    known = {*Stemmer.algorithms(), *_UNSTEMMED}
    if name not in known:
        raise InputError(
            f"Memory does not know the language '{language}'. {did_you_mean(name, known)} "
            f"'{NO_LANGUAGE}' matches whole words in any language."
        )
    return name


def _tokens(text: str) -> list[tuple[str, str]]:
    if text.isascii():
        return _ASCII_TOKEN.findall(text.lower())
    text = _DASH.sub("-", _INVISIBLE.sub("", normalized("NFKC", text)))
    return _TOKEN.findall(text.casefold())


def codes(text: str) -> set[str]:
    """Return the tokens that mix letters and digits, such as `xj-42/b`."""
    return {
        fold(token)
        for _, token in _tokens(text)
        if len(token) > 3 and any(map(str.isdigit, token)) and any(map(str.isalpha, token))
    }


class Analyser:
    """Stems, stop words and accent folding for one language."""

    def __init__(self, language: str) -> None:
        self._stemmer = None if language in _UNSTEMMED else Stemmer.Stemmer(language)
        self._language = language
        self._stemming = threading.Lock()
        self._stop_words = {fold(word) for word in STOP_WORDS.get(language, ())}
        self._spellings = functools.lru_cache(maxsize=100_000)(self._stem)
        self._token_terms = functools.lru_cache(maxsize=100_000)(self._analyse)

    def terms(self, text: str) -> list[Term]:
        """Return a term for each word that is not a stop word, and one more for each whole code."""
        terms: list[Term] = []
        for unspaced, token in _tokens(text):
            if unspaced:
                # With no spaces to go by, single characters and pairs stand in for words.
                terms += [(character,) for character in unspaced]
                terms += [(unspaced[i : i + 2],) for i in range(len(unspaced) - 1)]
                continue
            terms += self._token_terms(token)
        return terms

    def _analyse(self, token: str) -> list[Term]:
        words = [token] if token.isalnum() else _PART.findall(token)
        terms = [self._spellings(word) for word in words if fold(word) not in self._stop_words]
        if words != [token] and _CODE_SIGN.search(token):
            terms.append((fold(token),))
        return terms

    def words(self, text: str) -> list[str]:
        """Return one stem for every word, in order, for matching names."""
        words: list[str] = []
        for unspaced, token in _tokens(text):
            if unspaced:
                words += unspaced
            elif token.isalnum():
                words.append(self._spellings(token)[-1])
            elif token.endswith(("+", "#")):
                words.append(token)
            else:
                words += [self._spellings(word)[-1] for word in _PART.findall(token)]
        return words

    def _stem(self, word: str) -> Term:
        if self._stemmer is None:
            return (fold(word),)
        # Stemmers need accents, yet people type without them, so a word is known by both stems.
        with self._stemming:
            stems = fold(self._stemmer.stemWord(word)), self._stemmer.stemWord(fold(word))
        if self._language == "polish":
            # Snowball parts "kampania" from "kampanii" by a last i.
            return tuple(dict.fromkeys(stem.removesuffix("i") if len(stem) > 4 else stem for stem in stems))
        return tuple(dict.fromkeys(stems))


@functools.cache
def analyser(language: str) -> Analyser:
    return Analyser(language)
