"""What the `comitia memory` commands share."""

import contextlib
import json
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from comitia.cli import output
from comitia.errors import InputError

if TYPE_CHECKING:
    from comitia.memory import Memory, Progress, Report

NamespaceOption = Annotated[
    str, typer.Option("--namespace", "-n", help="The collection of documents to use.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Language = Annotated[
    str | None,
    typer.Option(help="Such as polish or portuguese. A namespace remembers it; at first, english."),
]
Encoding = Annotated[str | None, typer.Option(help="For text that is not Unicode, such as cp1250.")]
Root = Annotated[Path, typer.Option(help="The folder that files are named from.")]

DEFAULT_NAMESPACE = "default"
_LISTED = 100
# Control characters start terminal escapes, and the rest reorder a line.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def say_line(line: str = "", *, aside: bool = False) -> None:
    typer.echo(_UNSAFE.sub("\ufffd", line), err=aside)


def print_models(value: object) -> None:
    typer.echo(json.dumps(value, indent=2, default=lambda model: model.model_dump(mode="json")))


def open_memory() -> "Memory":
    from comitia.memory import Memory

    return Memory()


def key_values(option: str, values: list[str] | None) -> dict[str, Any]:

    for value in values or ():
        if "=" not in value[1:]:
            raise InputError(f"{option} takes KEY=VALUE, as in {option} team=design, not '{value}'.")
    return dict(value.split("=", 1) for value in values or ())


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Callable[["Progress"], None]]:
    """Show progress on standard error: a bar on a terminal, and a line for each tenth in a log."""
    from rich.console import Console
    from rich.progress import Progress as Bar

    shown = 0
    with Bar(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(label, total=None)

        def advance(progress: "Progress") -> None:
            nonlocal shown
            bar.update(task, completed=progress.done, total=progress.total)
            if bar.disable and shown < (tenths := 10 * progress.done // max(1, progress.total)) < 10:
                shown = tenths
                say_line(f"{label}: {tenths * 10}%", aside=True)

        yield advance


def summary(report: "Report", namespace: str) -> str:
    others: dict[str, list[Any]] = {
        "unchanged": report.unchanged,
        "already in memory": report.skipped,
        "forgotten": report.removed,
        "skipped": report.ignored,
        "not read": report.failed,
    }
    rest = "".join(f"; {len(entries):,} {state}" for state, entries in others.items() if entries)
    indexed = f"{output.count(len(report.added), 'document')} ({output.count(report.chunks, 'chunk')})"
    return f"Indexed {indexed} in '{namespace}'{rest}."


def end_with_listing(report: "Report", as_json: bool) -> None:
    """Say what was read, skipped and not read, with the worst last, and fail if anything was not read."""
    skipped = [f"{entry.source}: {entry.reason}" for entry in report.ignored]
    for label, lines in () if as_json else (("Read", report.read), ("Skipped", skipped)):
        for line in lines[:_LISTED]:
            say_line(f"{label}: {line}", aside=True)
        if len(lines) > _LISTED:
            say_line(f"{label}: {len(lines) - _LISTED:,} more, which --json lists.", aside=True)
    for failure in report.failed:
        say_line(f"Not read: {failure.source}: {failure.reason}", aside=True)
    if report.failed:
        raise typer.Exit(output.ExitCode.BAD_INPUT)
