"""The `comitia` command."""

import os
import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from comitia.cli import memory, output
from comitia.cli.output import ExitCode
from comitia.discovery import import_all
from comitia.errors import ComitiaError, InputError

# In the order of a first day's use. Any other command is listed after these.
_PANELS = {
    "Build and run": "init check run start",
    "Steer a run": "approve reject revise say cancel resume",
    "Look back": "list status show cost eval compare impact",
    "Operate": "up worker serve token schedule doctor prune",
}


def build_app() -> typer.Typer:
    """Return the application, with the commands of every module in `commands`."""
    app = typer.Typer(name="comitia", no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_root)
    for module in import_all("comitia.cli.commands"):
        module.register(app)
    app.add_typer(memory.app, name="memory")
    panels = {name: panel for panel, names in _PANELS.items() for name in names.split()}
    for command in app.registered_commands:
        command.name = command.name or getattr(command.callback, "__name__", "").replace("_", "-")
        command.rich_help_panel = panels.get(command.name, "Knowledge")
    for group in app.registered_groups:
        group.rich_help_panel = panels.get(str(group.name), "Knowledge")
    order = {name: place for place, name in enumerate(panels)}
    app.registered_commands.sort(key=lambda command: order.get(str(command.name), len(order)))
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
        output.print_json({"error": details | {n: v for n, v in vars(error).items() if n in _DETAILS}})
    output.note(f"Error: {message}", "red")
    # Matched by name, since importing the class would load Temporal's SDK into every command.
    is_callers = isinstance(error, InputError) or kind == "RefusedError"
    return ExitCode.BAD_INPUT if is_callers else ExitCode.FAILED


_DETAILS = ("run_id", "problems")


def main() -> NoReturn:
    """Run the command that the process was given, and exit."""
    sys.exit(invoke(sys.argv[1:]))
