"""`comitia init` and `check`."""

import json
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from comitia.cli import options, output
from comitia.errors import InputError

if TYPE_CHECKING:
    from comitia.squad.squad import Squad

_SCAFFOLD = ("squad.yaml", "tools.py", "test_squad.py")
_NAME_CHARACTERS = 40


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to put it.")] = Path(),
    as_json: options.AsJson = False,
) -> None:
    """Make a working project: a squad, a tool and a test.

    It never overwrites a file.
    """
    from importlib.resources import files

    from comitia.squad.loading.json_schema import squad_schema

    contents = {name: (files("comitia.cli") / "scaffold" / f"{name}.txt").read_text() for name in _SCAFFOLD}
    name = "-".join(re.findall(r"\w+", folder.resolve().name[:_NAME_CHARACTERS])) or "announcement"
    contents["squad.yaml"] = contents["squad.yaml"].replace("NAME", json.dumps(name, ensure_ascii=False))
    contents["squad.schema.json"] = json.dumps(squad_schema(), indent=2) + "\n"
    paths = [folder / name for name in contents]
    if taken := [str(path) for path in paths if path.exists() or path.is_symlink()]:
        raise InputError(
            f"Nothing was written, since that would replace {', '.join(taken)}. Name a new folder."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in paths:
            with path.open("x", encoding="utf-8") as file:
                file.write(contents[path.name])
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}. Name another folder.") from None
    if as_json:
        output.print_json({"files": paths})
        return
    for path in paths:
        output.say(f"Wrote {path}")
    output.say("\nTry it with no key, then without --rehearse once ANTHROPIC_API_KEY is set:")
    output.say(f"  {output.command('run', paths[0], 'Announce the kettle', '--rehearse')}", "cyan")
    output.say("Its test runs with pytest.")


def check(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILES]", help="Squad files or folders; by default, this one.", readable=False
        ),
    ] = None,
    mermaid: Annotated[bool, typer.Option("--mermaid", help="Draw a Mermaid flowchart.")] = False,
    schema: Annotated[bool, typer.Option("--schema", help="Print the JSON Schema of squad files.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Find a squad's mistakes and draw it, at no cost."""
    from comitia.squad.loading.files import load_squads, squad_files
    from comitia.squad.loading.json_schema import squad_schema

    if schema:
        output.print_json(squad_schema())
        return
    files = squad_files(paths or [Path()])
    with redirect_stdout(sys.stderr):
        findings = [
            _examine(file, squad, mermaid) for file, squad in zip(files, load_squads(files), strict=True)
        ]
    if as_json:
        output.print_json(findings[0] if paths and len(paths) == 1 and paths[0].is_file() else findings)
        return
    # Only the chart goes to standard output, so that it can be saved.
    tell = output.note if mermaid else output.say
    for found in findings:
        output.say(("" if found is findings[0] else "\n") + found["tree"])
        least, most = found["calls"]["least"], found["calls"]["most"]
        calls = f"at least {least}, and more as its input asks" if most is None else f"{least} to {most:,}"
        tell(f"\n{found['file']} is sound. Model calls in a run: {calls}.", "green")
        for extra, reason in found["extras"].items():
            tell(f"{reason} needs Comitia's '{extra}' extra on the worker.")
        for warning in found["warnings"]:
            output.warn(str(warning))


def _examine(file: Path, squad: "Squad", mermaid: bool) -> dict[str, Any]:
    from comitia.squad.checks.soundness import find_warnings, needed_extras
    from comitia.squad.draw import draw_mermaid, draw_text
    from comitia.squad.estimate import call_range
    from comitia.squad.loading.files import locate

    least, most = call_range(squad)
    return {
        "file": file,
        "name": squad.name,
        "tree": draw_mermaid(squad) if mermaid else draw_text(squad),
        "calls": {"least": least, "most": most},
        "extras": needed_extras(squad),
        "warnings": locate(file, find_warnings(squad, squad.code)),
    }
