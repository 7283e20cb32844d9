"""Reads squads from files, from folders and from a workflow's input."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from comitia.errors import InputError, did_you_mean
from comitia.formats.text import decode_text
from comitia.squad.base import Problem, SquadError, problems_of
from comitia.squad.checks.soundness import require_sound
from comitia.squad.code import Code
from comitia.squad.flow_links import with_flows
from comitia.squad.limits import MAX_FILE_BYTES
from comitia.squad.loading.tools_file import load_code
from comitia.squad.loading.yaml_document import YamlDocument, parse_document, repaired, require_plain
from comitia.squad.squad import Squad

SUFFIXES = (".yaml", ".yml", ".json")
# Read from the text, so that a squad with a syntax error or a typo is reported rather than skipped.
_TOP_KEY = re.compile(r"""^["']?(\w+)["']? *:""", re.MULTILINE)
_OTHERS_FOLDERS = ("node_modules", "__pycache__", "site-packages")


def read_squad(data: Any) -> Squad:
    """Make a squad from untrusted data in the form of a file. It loads no code and opens no file.

    Its tools and output models are not known yet: check them with `require_sound(squad, code)`.

    Raises:
        SquadError: The data has mistakes, or is past a limit.
    """
    squad = _validated(data)
    require_sound(squad)
    return squad


def load_squad(path: str | os.PathLike[str], *, tools: Iterable[object] = ()) -> Squad:
    """Read and check a YAML or JSON squad file, with the `tools.py` beside it.

    Args:
        tools: More tools, tool sets and output models that the file may name.

    Raises:
        SquadError: The file has mistakes. Each of its `problems` has a file and a line.
    """
    document = _document(Path(path))
    try:
        squad = _validated(document.data)
        if blank := [cap for cap, value in document.data.get("budget", {}).items() if value is None]:
            message = "This cap is blank, so it would not apply. Give it a number, or remove it."
            raise SquadError([Problem(message, ("budget", cap)) for cap in blank])
        code = load_code(Path(path).parent)
        if extra := list(tools):
            code = Code.of([*code.objects(), *extra])
        squad = with_flows(squad, code)
        require_sound(squad, code)
    except SquadError as error:
        raise SquadError(_placed(error.problems, document)) from error.__cause__
    return squad.with_code(code)


def load_squads(paths: Iterable[str | os.PathLike[str]], *, tools: Iterable[object] = ()) -> list[Squad]:
    """Read squad files, and the squad files at any depth in folders.

    Raises:
        SquadError: With the mistakes of all the files.
    """
    files = squad_files(paths)
    extra = list(tools)
    squads: dict[str, tuple[Squad, Path]] = {}
    problems: list[Problem] = []
    for file in files:
        try:
            squad = load_squad(file, tools=extra)
        except SquadError as error:
            problems += error.problems
            continue
        if (first := squads.setdefault(squad.name, (squad, file))[1]) != file:
            message = f"{first} is also named '{squad.name}'. Rename one."
            problems += locate(file, [Problem(message, ("name",))])
    if problems:
        raise SquadError(list(dict.fromkeys(problems)))
    return [squad for squad, _ in squads.values()]


def squad_files(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Return each file once: those given, and those in the folders given that look like squads."""
    files: dict[Path, Path] = {}
    for path in map(Path, [paths] if isinstance(paths, str) else paths):
        found = list(_squads_in(path)) if path.is_dir() else [path]
        if not found:
            message = "There is no squad file in this folder. Make one with: comitia init"
            raise SquadError([Problem(message, file=str(path))])
        for file in found:
            files.setdefault(file.resolve(), file)
    return list(files.values())


def locate(path: str | os.PathLike[str], problems: Iterable[Problem]) -> list[Problem]:
    """Give problems, such as the warnings about a loaded squad, their lines in its file."""
    return _placed(problems, _document(Path(path)))


def _placed(problems: Iterable[Problem], document: YamlDocument) -> list[Problem]:
    placed = dict.fromkeys(problem if problem.file else document.place(problem) for problem in problems)
    return sorted(placed, key=lambda problem: problem.line or 0)


def _validated(data: Any) -> Squad:
    if not isinstance(data, Mapping):
        raise SquadError([Problem("A squad is a mapping with a name, agents and a flow. Write it as one.")])
    require_plain(data)
    try:
        # `$schema` is how a JSON file tells an editor what it is.
        return Squad.model_validate({key: value for key, value in repaired(data).items() if key != "$schema"})
    except ValidationError as error:
        raise SquadError(problems_of(error)) from None


def _document(path: Path) -> YamlDocument:
    content = _head(path)
    if len(content) > MAX_FILE_BYTES:
        message = f"The file is over {MAX_FILE_BYTES // 1024} KB. Give data to the run as its input instead."
        raise SquadError([Problem(message, file=str(path))])
    try:
        text = decode_text("The file", content)
    except InputError as error:
        raise SquadError([Problem(str(error), file=str(path))]) from None
    return parse_document(str(path), text)


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        nearby = [file.name for file in path.parent.glob("*") if file.suffix in SUFFIXES]
        message = f"There is no such file. {did_you_mean(path.name, nearby) if nearby else 'Check the path.'}"
    except OSError as error:
        message = f"It cannot be read ({error.strerror}). Give the path of a squad file."
    raise SquadError([Problem(message, file=str(path))])


def _squads_in(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in _OTHERS_FOLDERS)
        for path in (Path(parent, name) for name in sorted(names) if name[0] != "."):
            if path.suffix.lower() in SUFFIXES and path.is_file() and _looks_like_a_squad(path):
                yield path


def _looks_like_a_squad(path: Path) -> bool:
    content = _head(path)
    text = content.decode(json.detect_encoding(content), "replace")
    if path.suffix.lower() == ".json":
        # A squad's keys also turn up deep inside data, and in the schema of squads itself.
        try:
            data = json.loads(text)
        except (ValueError, RecursionError):
            return len(content) <= MAX_FILE_BYTES and text.lstrip().startswith("{") and '"flow"' in text
        return isinstance(data, dict) and ("flow" in data or {"name", "agents"} <= data.keys())
    keys = set(_TOP_KEY.findall(text))
    return "flow" in keys or {"name", "agents"} <= keys
