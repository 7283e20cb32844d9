"""What commands print. Text from users and models is shown, never obeyed as markup or as escapes.

Results go to standard output; notes, warnings and progress go to standard error.
"""

import dataclasses
import json
import shlex
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from enum import IntEnum
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.text import Text

_UNBOUNDED = 100_000


class ExitCode(IntEnum):
    """How a command ended. Leave with `raise typer.Exit(ExitCode.NOT_OK)`."""

    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    NOT_OK = 3
    WAITING = 4
    INTERRUPTED = 130


def console(*, stderr: bool = False) -> "Console":
    """Return a console that reads no markup, and that cuts no line short when it writes to a pipe."""
    from rich.console import Console

    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr, markup=False, emoji=False, highlight=False, width=None if is_terminal else _UNBOUNDED
    )


def text(value: object, style: str = "") -> "Text":
    """Return anything as text that is safe for Rich and for a terminal."""
    from rich.text import Text

    from comitia.formats.text import terminal_text

    return value if isinstance(value, Text) else Text(terminal_text(str(value)), style=style)


def say(value: object = "", style: str = "") -> None:
    """Print a line of the command's result."""
    console().print(text(value, style), soft_wrap=True)


def note(value: object = "", style: str = "") -> None:
    """Print a line beside the result, on standard error."""
    console(stderr=True).print(text(value, style), soft_wrap=True)


def show(view: "RenderableType") -> None:
    """Print something that Rich draws, as part of the command's result."""
    out = console()
    with out.capture() as drawn:
        # A pipe needs no wrapping, in which Rich takes quadratic time over a long run of spaces.
        out.print(view, soft_wrap=out.width == _UNBOUNDED)
    print("\n".join(line.rstrip(" ") for line in drawn.get().splitlines()), flush=True)


def warn(message: str) -> None:
    """Print a warning on standard error."""
    note(f"Warning: {message}", "yellow")


def print_json(value: object) -> None:
    """Print plain data, pydantic models or dataclasses as one JSON document, in ASCII."""
    print(json.dumps(value, indent=2, default=_plain), flush=True)


def print_result(data: object, sentence: object, *, as_json: bool) -> None:
    """Print a command's result: as JSON if that was asked for, and otherwise as a sentence."""
    if as_json:
        print_json(data)
    else:
        say(sentence)


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value):
        return vars(value)
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value)


def print_table(
    headers: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    right: Sequence[str] = (),
    whole: Sequence[str] = (),
) -> None:
    """Print a table. A cell is anything printable, or a styled `text(...)`.

    Args:
        right: The headers of columns of numbers.
        whole: The headers of columns that a narrow terminal must not cut, such as ids.
    """
    from rich.table import Table

    table = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        table.add_column(
            text(header),
            justify="right" if header in right else "left",
            no_wrap=header in whole or header in right,
            overflow="fold",
        )
    for row in rows:
        table.add_row(*(text("" if cell is None else cell) for cell in row))
    show(table)


def money(usd: float | None) -> str:
    """Write dollars to the precision that matters. A cost that is not known is never shown as zero."""
    if usd is None:
        return "unknown"
    if 0 < usd < 0.0001:
        return "<$0.0001"
    return f"${usd:,.4f}" if 0 < usd < 1 and round(usd, 2) != usd else f"${usd:,.2f}"


def count(number: float, noun: str) -> str:
    """Write a number with its noun, as in `1 call` and `1,200 calls`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    """Write a length of time in its largest unit."""
    for unit, size in (("d", 86_400), ("h", 3_600), ("m", 60)):
        if seconds >= 1.5 * size:
            return f"{seconds / size:.0f}{unit}"
    return f"{seconds:.1f}s" if seconds < 10 else f"{seconds:.0f}s"


def ago(moment: datetime) -> str:
    """Write how long ago something happened."""
    return f"{duration(max(0, (datetime.now(UTC) - moment).total_seconds()))} ago"


def clock(moment: datetime) -> str:
    """Write a moment in the local time zone."""
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def readable(value: object) -> str:
    """Return text as it is, and other data as indented JSON."""
    return (
        value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False, default=_plain)
    )


def one_line(value: object, limit: int = 60) -> str:
    """Return the start of some text or data, on one line."""
    line = " ".join(readable(value)[: 20 * limit].split())
    return line if len(line) <= limit else f"{line[: limit - 1]}…"


def command(*words: object) -> str:
    """Write a `comitia` command that can be pasted into a shell."""
    return shlex.join(["comitia", *map(str, words)])
