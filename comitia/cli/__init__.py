"""The `comitia` command."""

import io
import os
import sys
from collections.abc import Sequence
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from comitia.cli import memory, output
from comitia.cli.commands import (
    catalog,
    compare,
    cost,
    erase,
    evaluate,
    history,
    impact,
    intervening,
    limit,
    notify,
    operating,
    project,
    running,
    schedule,
    sending,
    serve,
    steering,
    streaming,
    token,
    workers,
)
from comitia.cli.output import ExitCode
from comitia.errors import ComitiaError, InputError

# In the order of a first day's use.
_SECTIONS: dict[str, dict[str, Any]] = {
    "Build and run": {
        "init": project.init,
        "check": project.check,
        "run": running.run,
        "start": running.start,
    },
    "Steer a run": {
        "approve": steering.approve,
        "reject": steering.reject,
        "revise": steering.revise,
        "answer": steering.answer,
        "say": steering.say,
        "steer": intervening.steer,
        "pause": intervening.pause,
        "unpause": intervening.unpause,
        "send": sending.send,
        "cancel": steering.cancel,
        "resume": running.resume,
    },
    "Look back": {
        "list": history.list_runs,
        "status": history.status,
        "show": history.show,
        "stream": streaming.stream,
        "export": history.export,
        "cost": cost.cost,
        "eval": evaluate.evaluate,
        "compare": compare.compare,
        "impact": impact.impact,
    },
    "Knowledge": {"memory": memory.app, "catalog": catalog.commands},
    "Operate": {
        "up": workers.up,
        "worker": workers.worker,
        "serve": serve.serve,
        "token": token.commands,
        "limit": limit.commands,
        "schedule": schedule.commands,
        "trace": operating.trace,
        "notify": notify.notify,
        "doctor": operating.doctor,
        "prune": operating.prune,
        "erase": erase.erase,
    },
}
_SUMMARY_CHARACTERS = 66
_ERROR_DETAILS = ("run_id", "problems")


class _Sections(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return [name for commands in _SECTIONS.values() for name in commands]

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, names in _SECTIONS.items():
            rows = [(f"{n:8}", self.commands[n].get_short_help_str(_SUMMARY_CHARACTERS)) for n in names]
            with formatter.section(title):
                formatter.write_dl(rows)


def build_app() -> typer.Typer:
    """Return the application, with every command."""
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
    for commands in _SECTIONS.values():
        for name, command in commands.items():
            if isinstance(command, typer.Typer):
                app.add_typer(command, name=name)
            else:
                app.command(name)(command)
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
