"""A comparison as one HTML page that needs no other file and runs no script.

It is built as a tree of elements, so that text can only ever be text.
"""

import json
import math
from importlib.resources import files
from statistics import fmean
from typing import Any
from xml.etree.ElementTree import Element, tostring

from comitia.protocol.comparing import VARIANTS, Variant
from comitia.quality.comparison import Attempt, Comparison, Pair, figure, summary_rows

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_SHOWN_CHARACTERS = 20_000
_WIDTH, _HEIGHT = 720, 340
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 680, 20, 286


def _tag(name: str, /, *children: Element | str | None, **attributes: object) -> Element:
    element = Element(name, {key.rstrip("_").replace("_", "-"): str(v) for key, v in attributes.items()})
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + (child or "")
        else:
            element.text = (element.text or "") + (child or "")
    return element


def page_of(comparison: Comparison) -> str:
    """Return the report."""
    a, b = (f"{variant}: {comparison.names[variant]}" for variant in VARIANTS)
    quality = comparison.measures["quality"]
    spent = "an unknown amount" if comparison.usage.usd is None else _dollars(comparison.usage.usd)
    head = _tag(
        "head",
        _tag("meta", charset="utf-8"),
        _tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        _tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        _tag("title", f"{a} against {b}"),
        _tag("style", files(__package__).joinpath("report.css").read_text(encoding="utf-8")),
    )
    body = _tag(
        "body",
        _tag("h1", _tag("span", a, class_="A"), " against ", _tag("span", b, class_="B")),
        _tag("p", "On quality: ", _tag("strong", quality.verdict), ".", class_="lead"),
        *(_tag("p", note, class_="note") for note in comparison.notes),
        _summary(comparison),
        _tag(
            "p",
            f"Tasks compared: {len(comparison.pairs):,}, of which both variants were scored on "
            f"{quality.pairs:,}. Quality runs from 0 to 1, by the rubric “{comparison.rubric}” (version "
            f"{comparison.rubric_version}), judged by {', '.join(comparison.judges) or 'no model'}. "
            f"Runs and judging together cost {spent}. An interval that spans zero is inconclusive.",
            class_="soft",
        ),
        _tag("h2", "Cost against quality"),
        _plot(comparison),
        _tag("h2", "Outputs"),
        *map(_pair, comparison.pairs),
    )
    return "<!doctype html>\n" + tostring(_tag("html", head, body, lang="en"), "unicode", method="html")


def _dollars(usd: float) -> str:
    return figure("usd_per_completed_task", usd)


def _summary(comparison: Comparison) -> Element:
    titles = [_tag("th", variant, class_=variant) for variant in VARIANTS]
    header = _tag(
        "tr", _tag("th", "Measure"), *titles, _tag("th", "B − A, 95% interval"), _tag("th", "Verdict")
    )
    rows = [
        _tag(
            "tr",
            _tag("th", title, scope="row"),
            *(_tag("td", cell) for cell in cells),
            _tag("td", _tag("strong", verdict, class_=verdict[0]) if verdict[0] in VARIANTS else verdict),
        )
        for title, *cells, verdict in summary_rows(comparison)
    ]
    return _tag("div", _tag("table", header, *rows), class_="wide")


def _sides(pair: Pair) -> list[tuple[Variant, Attempt]]:
    return [("A", pair.a), ("B", pair.b)]


def _round_step(span: float) -> float:
    power = 10.0 ** math.floor(math.log10(span / 5))
    return next(power * size for size in (1, 2, 5, 10) if span / (power * size) <= 5)


def _plot(comparison: Comparison) -> Element:
    points = [
        (variant, pair.number, attempt.usd, attempt.quality)
        for pair in comparison.pairs
        for variant, attempt in _sides(pair)
        if attempt.usd is not None and attempt.quality is not None
    ]
    if not points:
        return _tag("p", "No run has both a known cost and a score.", class_="soft")
    dearest = max(usd for _, _, usd, _ in points) or 0.01
    step = _round_step(dearest)
    ticks, digits = math.ceil(dearest / step), max(2, -math.floor(math.log10(step)))

    def place(usd: float, quality: float) -> tuple[float, float]:
        x = _LEFT + (_RIGHT - _LEFT) * usd / (ticks * step)
        return round(x, 1), round(_BOTTOM - (_BOTTOM - _TOP) * quality, 1)

    def mark(variant: Variant, usd: float, quality: float, size: int, title: str, kind: str) -> Element:
        x, y = place(usd, quality)
        tip = _tag("title", f"{title}: {_dollars(usd)}, quality {quality:.2f}")
        if variant == "A":
            return _tag("circle", tip, cx=x, cy=y, r=size, class_=f"A {kind}")
        return _tag("rect", tip, x=x - size, y=y - size, width=2 * size, height=2 * size, class_=f"B {kind}")

    chart = _tag("svg", viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label="Cost against quality")
    for quarter in range(5):
        _, y = place(0, quarter / 4)
        chart.append(_tag("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y))
        chart.append(_tag("text", f"{quarter / 4:.2f}", x=_LEFT - 10, y=y + 4, text_anchor="end"))
    for tick in range(ticks + 1):
        x, _ = place(tick * step, 0)
        chart.append(_tag("line", x1=x, x2=x, y1=_TOP, y2=_BOTTOM))
        chart.append(_tag("text", f"${tick * step:,.{digits}f}", x=x, y=_BOTTOM + 22, text_anchor="middle"))
    chart.append(_tag("text", "Cost of a run", x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 8, text_anchor="middle"))
    upright = f"translate(13 {(_TOP + _BOTTOM) / 2}) rotate(-90)"
    chart.append(_tag("text", "Quality", transform=upright, text_anchor="middle"))
    chart.extend([mark(v, usd, quality, 5, f"{v}, task {n}", "mark") for v, n, usd, quality in points])
    for variant in VARIANTS:
        if own := [(usd, quality) for v, _, usd, quality in points if v == variant]:
            usd, quality = map(fmean, zip(*own, strict=True))
            x, y = place(usd, quality)
            label = _tag("text", variant, x=x, y=y + 4.5, text_anchor="middle")
            chart.append(_tag("g", mark(variant, usd, quality, 12, f"Mean of {variant}", "mean"), label))
    caption = (
        "A small mark is one scored run, and a large one its variant's mean. Up and to the left is better."
    )
    return _tag("figure", _tag("div", chart, class_="wide"), _tag("figcaption", caption))


def _shown(value: Any) -> Element:
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    rest = len(text) - _SHOWN_CHARACTERS
    return _tag(
        "pre", text[:_SHOWN_CHARACTERS], f"\n… and {rest:,} more characters" if rest > 0 else None, dir="auto"
    )


def _pair(pair: Pair) -> Element:
    given = None if pair.input is None else _tag("details", _tag("summary", "Input"), _shown(pair.input))
    sides = _tag("div", *(_attempt(variant, attempt) for variant, attempt in _sides(pair)), class_="sides")
    return _tag("article", _tag("h3", f"{pair.number}. {pair.task}", dir="auto"), given, sides)


def _attempt(variant: Variant, attempt: Attempt) -> Element:
    facts = [
        "no score" if attempt.quality is None else f"quality {attempt.quality:.2f}",
        "cost unknown" if attempt.usd is None else _dollars(attempt.usd),
        figure("seconds", attempt.seconds),
        *(["approval skipped"] if attempt.skipped_approvals else []),
    ]
    reasons = (_tag("li", _tag("strong", f"{s.name} {s.value:.2f}"), f" {s.reason}") for s in attempt.scores)
    return _tag(
        "div",
        _tag(
            "p", _tag("strong", variant, class_=variant), " ", _tag("span", " · ".join(facts), class_="soft")
        ),
        None if attempt.ok else _tag("p", f"Not completed: {attempt.ending}", class_="note"),
        _tag("p", attempt.judge_error, class_="note") if attempt.judge_error else None,
        None if attempt.output is None else _shown(attempt.output),
        _tag(
            "details",
            _tag("summary", "Scores and run"),
            _tag("ul", *reasons),
            _tag("p", attempt.run_id, class_="soft"),
        ),
    )
