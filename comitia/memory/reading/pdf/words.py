"""Get a page's words from pdfplumber, spelt as they are printed."""

import re
from typing import Any

from pdfminer.converter import PDFPageAggregator
from pdfminer.layout import LTPage
from pdfminer.pdfinterp import PDFPageInterpreter
from pdfplumber.page import Page
from pdfplumber.utils.text import extract_words

from comitia.memory.reading.pdf.lines import Word

# pdfplumber's description of a glyph.
Glyph = dict[str, Any]

_LIGATURES = {"ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl"}
# Some fonts call every hyphen a soft one.
_SPELLINGS = str.maketrans({"\u00ad": "-", **_LIGATURES})
_MARKS = "\u0301\u0300\u0308\u0302\u0303\u0327\u0328\u0307\u030c\u030a\u030b"
_ACCENTS = dict(zip("´`¨ˆ˜¸˛˙ˇ˚˝", _MARKS, strict=True))
_UNMAPPED = re.compile(r"\(cid:(\d+)\)")
# Where TeX's bitmap fonts, which do not name their glyphs, keep quotes, dashes and ligatures.
_TEX_GLYPHS = dict(zip((16, 17, 21, 22, 27, 28, 29, 30, 31, 136), "“”–—ﬀﬁﬂﬃﬄ•", strict=True))
_BELOW_THE_PAGE = 50_000
_BOLD = re.compile("Bold|CMBX|SFBX|-Medi", re.IGNORECASE)


class _MeasuringDevice(PDFPageAggregator):
    """pdfminer measures some strings short, and the gap that follows splits a word."""

    def render_string_horizontal(self, seq: Any, *state: Any) -> tuple[float, float]:
        _, _, font, _, _, spacing, *_ = state
        # A standard font's widths are looked up by a glyph's text, which for a ligature is its letters.
        for ligature in _LIGATURES.keys() & font.widths.keys():
            font.widths.setdefault(_LIGATURES[ligature], font.widths[ligature])
        x, y = super().render_string_horizontal(seq, *state)
        # Spacing follows the last glyph too.
        return x + spacing if seq and isinstance(seq[0], bytes) else x, y


class MeasuredPage(Page):
    @property
    def layout(self) -> LTPage:
        device = _MeasuringDevice(self.pdf.rsrcmgr, pageno=self.page_number)
        PDFPageInterpreter(self.pdf.rsrcmgr, device).process_page(self.page_obj)
        return device.get_result()


def words_of(page: Page) -> list[Word]:
    """Return the words in the order in which they were set. A glyph with no known text becomes U+FFFD."""
    glyphs: list[Glyph] = []
    for glyph in map(_upright, page.chars):
        if unmapped := _UNMAPPED.fullmatch(glyph["text"]):
            known = _TEX_GLYPHS if glyph["fontname"] == "unknown" else {}
            glyph["text"] = known.get(int(unmapped[1]), "\ufffd")
        # Words are parted by their gaps alone: TeX sets no spaces, and others set some inside words.
        if glyph["text"].strip():
            glyphs.append(_accented(glyphs.pop(), glyph) if glyphs and _stack(glyphs[-1], glyph) else glyph)
    # A ratio, because the gaps in small type are narrower than any fixed tolerance.
    found = extract_words(
        glyphs, use_text_flow=True, x_tolerance_ratio=0.12, y_tolerance=4, return_chars=True
    )
    return [_word(word, word["chars"][0]) for word in found]


def _upright(glyph: Glyph) -> Glyph:
    """Turn a glyph that is set sideways or upside down, and move it clear of the page's other text."""
    across, up = glyph["matrix"][:2]
    left, right, top, bottom = (glyph[side] for side in ("x0", "x1", "top", "bottom"))
    if abs(up) > abs(across):
        left, right, top, bottom = (-bottom, -top, left, right) if up > 0 else (top, bottom, -right, -left)
    elif across < 0:
        left, right, top, bottom = -right, -left, -bottom, -top
    else:
        return glyph
    top, bottom = top + _BELOW_THE_PAGE, bottom + _BELOW_THE_PAGE
    return glyph | {"x0": left, "x1": right, "top": top, "bottom": bottom, "upright": True}


def _word(word: dict[str, Any], first: Glyph) -> Word:
    size = first["bottom"] - first["top"]
    is_bold = bool(_BOLD.search(str(first["fontname"])))
    return Word(
        word["text"].translate(_SPELLINGS), word["x0"], word["x1"], first["top"], max(size, 0.1), is_bold
    )


def _stack(one: Glyph, other: Glyph) -> bool:
    """Tell whether these are a letter and its accent, which TeX's first fonts set as two glyphs."""
    accent, letter = (one, other) if one["text"] in _ACCENTS else (other, one)
    is_pair = accent["text"] in _ACCENTS and letter["text"].isalpha()
    return bool(is_pair and letter["x0"] < (accent["x0"] + accent["x1"]) / 2 < letter["x1"])


def _accented(one: Glyph, other: Glyph) -> Glyph:
    accent, letter = (one, other) if one["text"] in _ACCENTS else (other, one)
    return letter | {"text": letter["text"].replace("ı", "i") + _ACCENTS[accent["text"]]}
