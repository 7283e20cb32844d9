"""The `comitia` command."""

import io
import os
import sys
from collections.abc import Sequence
from itertools import groupby
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from comitia.cli import memory, output
from comitia.cli.commands import (
    catalog,
    compare,
    cost,
    evaluate,
    history,
    impact,
    operating,
    project,
    running,
    schedule,
    serve,
    steering,
    token,
    workers,
)
from comitia.cli.output import ExitCode
from comitia.errors import ComitiaError, InputError

# In the order of a first day's use.
_SECTIONS = {
    "Build and run": "init check run start",
    "Steer a run": "approve reject revise say cancel resume",
    "Look back": "list status show cost eval compare impact",
    "Knowledge": "memory catalog",
    "Operate": "up worker serve token schedule trace doctor prune",
}
_SUMMARY_CHARACTERS = 66
_ERROR_DETAILS = ("run_id", "problems")


class _Sections(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        placed = [name for names in _SECTIONS.values() for name in names.split() if name in self.commands]
        return list(dict.fromkeys([*placed, *self.commands]))

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        titles = {name: title for title, names in _SECTIONS.items() for name in names.split()}
        for title, names in groupby(self.list_commands(ctx), lambda name: titles.get(name, "More")):
            with formatter.section(title):
                formatter.write_dl(
                    [
                        (f"{name:8}", self.commands[name].get_short_help_str(_SUMMARY_CHARACTERS))
                        for name in names
                    ]
                )


def build_app() -> typer.Typer:
    """Return the application, with the commands of every module in `commands`."""
    app = typer.Typer(
        name="comitia",
        cls=_Sections,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        # Plain help appears at once, since it needs no Rich.
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback()(_root)
    for module in (
        catalog,
        compare,
        cost,
        evaluate,
        history,
        impact,
        operating,
        project,
        running,
        schedule,
        serve,
        steering,
        token,
        workers,
    ):
        module.register(app)
    app.add_typer(memory.app, name="memory")
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        output.say(f"comitia {version('comitia')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Durable multi-agent workflows for Claude, on Temporal. Begin with: comitia init"""


def invoke(arguments: Sequence[str]) -> int:
    """Run one command in this process, and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A service's locale is often ASCII, in which a paid result could not be printed.
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        try:
            build_app()(list(arguments), prog_name="comitia")
        except SystemExit as exit:
            return int(exit.code or 0)
        except Exception as error:
            if os.environ.get("COMITIA_DEBUG"):
                raise
            return _report(error, as_json="--json" in arguments)
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        # The interpreter flushes once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitCode.FAILED
    return ExitCode.OK


def _report(error: Exception, *, as_json: bool) -> int:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    kind, message = type(error).__name__, str(error)
    if isinstance(error, OSError) and error.filename:
        message = f"Cannot use {error.filename}: {error.strerror}."
    elif not isinstance(error, ComitiaError):
        message = f"Unexpected {kind}: {message}\nRun it again with COMITIA_DEBUG=1 to see where."
    if as_json:
        details = {"kind": getattr(error, "kind", kind), "message": message}
        output.print_json({"error": details | {n: v for n, v in vars(error).items() if n in _ERROR_DETAILS}})
    output.note(f"Error: {message}", "red")
    # Matched by name, since importing the class would load Temporal's SDK into every command.
    is_callers = isinstance(error, InputError) or kind == "RefusedError"
    return ExitCode.BAD_INPUT if is_callers else ExitCode.FAILED


def main() -> NoReturn:
    """Run the command that the process was given, and exit."""
    sys.exit(invoke(sys.argv[1:]))
