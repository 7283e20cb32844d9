"""The analyst's tools. Claude cannot read a workbook, so they do; it can see a chart, so they return one."""

import csv
import io
from zipfile import BadZipFile

from openpyxl import load_workbook
from PIL import Image, ImageDraw, ImageFont

from comitia import File, ToolContext, ToolError, tool

WIDTH, ROW, LABELS, BARS = 900, 44, 220, 540
MOST_BARS = 40


def sheets_of(file: str, ctx: ToolContext) -> dict[str, list[tuple]]:
    if file not in ctx.files:
        raise ToolError(f"There is no such file. Choose from: {', '.join(ctx.files)}.")
    try:
        book = load_workbook(io.BytesIO(ctx.files[file]), read_only=True, data_only=True)
    except (BadZipFile, KeyError):
        raise ToolError(f"{file} is not an .xlsx workbook.") from None
    return {sheet.title: list(sheet.values) for sheet in book.worksheets}


@tool(idempotent=True, max_result_tokens=5000)
def read_workbook(file: str, ctx: ToolContext) -> str:
    """Give each sheet of an .xlsx file as CSV."""
    text = io.StringIO()
    for title, rows in sheets_of(file, ctx).items():
        text.write(f"Sheet: {title}\n")
        csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


@tool(idempotent=True)
def draw_bars(title: str, bars: dict[str, float], name: str = "chart") -> File:
    """Draw a bar for each label and its value, and save the chart as NAME.png."""
    if not 0 < len(bars) <= MOST_BARS:
        raise ToolError(f"Give 1 to {MOST_BARS} bars.")
    image = Image.new("RGB", (WIDTH, ROW * (len(bars) + 2)), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(20)
    draw.text((WIDTH / 2, ROW * 0.7), title, "black", font, anchor="mm")
    least, most = min(0, *bars.values()), max(0, *bars.values())
    scale = BARS / (most - least or 1)
    for row, (label, value) in enumerate(bars.items(), 2):
        y = row * ROW
        left, right = sorted(LABELS + (end - least) * scale for end in (0, value))
        draw.text((LABELS - 12, y), label, "black", font, anchor="rm")
        draw.rectangle((left, y - 14, right, y + 14), "steelblue")
        draw.text((right + 8, y), f"{value:,.10g}", "black", font, anchor="lm")
    image.save(png := io.BytesIO(), "PNG")
    return File(f"{name}.png", png.getvalue())
