"""A squad's text as plain data within the limits, with the line of every value."""

import math
import re
import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.scanner import Scanner

from comitia.formats.text import normalized
from comitia.squad.base import Location, Problem, SquadError
from comitia.squad.limits import MAX_FILE_BYTES, MAX_NESTING, MAX_VALUES

TOO_DEEP = f"The squad is nested over {MAX_NESTING} levels deep, or contains itself. Flatten it."
TOO_LARGE = (
    f"Written out in full, the squad has over {MAX_VALUES:,} values or {MAX_FILE_BYTES // 1024} KB of text. "
    "Make it smaller, and give data to the run as its input."
)
_TAG = "tag:yaml.org,2002:"
_ODD_SPACE = re.compile(r"[ -]*+([\w-]++:)?\xa0")
# Longer than any float written out in full.
_LONGEST_NUMBER = 400
_TEXT_KINDS = ("str", "timestamp", "value", "merge")


@dataclass(frozen=True)
class YamlDocument:
    """A file's data, and the line on which each key or item is written."""

    file: str
    data: Any
    lines: Mapping[Location, int]

    def place(self, problem: Problem) -> Problem:
        """Give a problem its file and line, leaving out the keys that the file's shorthand leaves out."""
        written: Location = ()
        for key in problem.location:
            if (*written, key) in self.lines:
                written = (*written, key)
        return Problem(problem.message, written, self.file, self.lines[written])


def parse_document(file: str, text: str) -> YamlDocument:
    """Read YAML 1.2, of which JSON is a part."""
    text = normalized("NFC", text)
    reader = _Reader(file)
    try:
        with warnings.catch_warnings(action="ignore"):  # Reusing an anchor's name is allowed.
            roots = [root for root in reader.yaml.compose_all(text) if root.value != ""]
    except MarkedYAMLError as error:
        raise SquadError([_syntax_problem(file, text, error)]) from None
    except RecursionError:
        raise SquadError([Problem(TOO_DEEP, file=file)]) from None
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        message = f"This is not valid YAML: {str(error).splitlines()[0]}. Correct it."
        raise SquadError([Problem(message, (), file, line)]) from None
    if not roots:
        raise SquadError([Problem("The file is empty. A squad needs a name and a flow.", (), file, 1)])
    if len(roots) > 1:
        reader.refuse(roots[1], "A second document starts here. Keep each squad in a file of its own.")
    reader.lines[()] = roots[0].start_mark.line + 1
    return YamlDocument(file, reader.read(roots[0], (), 0), reader.lines)


def _syntax_problem(file: str, text: str, error: MarkedYAMLError) -> Problem:
    mark, opened = error.problem_mark or error.context_mark, error.context_mark
    line = text.split("\n")[mark.line : mark.line + 1] or [""]
    indent = line[0].removesuffix(line[0].lstrip())
    if "\t" in indent or "'\\t'" in str(error.problem):
        return Problem("YAML does not allow a tab here. Use spaces.", (), file, mark.line + 1)
    if line[0].startswith("```"):
        return Problem("This line is a Markdown fence. Remove both fences.", (), file, mark.line + 1)
    if spaced := [n for n, row in enumerate(text.split("\n")[: mark.line + 1], 1) if _ODD_SPACE.match(row)]:
        return Problem("This line has a non-breaking space. Use ordinary spaces.", (), file, spaced[0])
    since = f" ({error.context}, from line {opened.line + 1})" if opened and opened.line != mark.line else ""
    remedy = "Check the indentation, and put quotes around text that holds ': ' or starts with a symbol."
    return Problem(f"This is not valid YAML: {error.problem}{since}. {remedy}", (), file, mark.line + 1)


class _ShallowScanner(Scanner):
    """Gives up early on a long run of brackets, which takes ruamel quadratic time."""

    def fetch_more_tokens(self) -> Any:
        if self.flow_level > MAX_NESTING:
            raise RecursionError
        return super().fetch_more_tokens()


class _Reader:
    """Builds the data from ruamel's nodes, counting as it goes so that aliases cannot multiply it."""

    def __init__(self, file: str) -> None:
        self.yaml = YAML(typ="safe", pure=True)
        self.yaml.Scanner = _ShallowScanner
        self.lines: dict[Location, int] = {}
        self._file = file
        self._values = 0
        self._characters = 0

    def refuse(self, node: Any, message: str) -> NoReturn:
        raise SquadError([Problem(message, (), self._file, node.start_mark.line + 1)])

    def read(self, node: Any, location: Location, depth: int) -> Any:
        self._values += 1
        if depth > MAX_NESTING or self._values > MAX_VALUES:
            self.refuse(node, TOO_DEEP if depth > MAX_NESTING else TOO_LARGE)
        kind = str(node.tag).removeprefix(_TAG)
        if isinstance(node, MappingNode) and kind == "map":
            return self._mapping(node, location, depth + 1)
        if isinstance(node, SequenceNode) and kind == "seq":
            for index, item in enumerate(node.value):
                self.lines[(*location, index)] = item.start_mark.line + 1
            return [self.read(item, (*location, index), depth + 1) for index, item in enumerate(node.value)]
        return self._scalar(node, kind)

    def _scalar(self, node: Any, kind: str) -> Any:
        if not isinstance(node, ScalarNode) or kind not in (*_TEXT_KINDS, "bool", "int", "float", "null"):
            self.refuse(
                node, f"The tag '{node.tag}' has no meaning in a squad. Remove it, or quote the text."
            )
        if kind in _TEXT_KINDS:
            return self._counted_text(node)
        if kind == "bool":  # Under a `%YAML 1.1` line, `yes` and `no` come here too.
            word = self._counted_text(node)
            return {"true": True, "false": False}.get(word.lower(), word)
        no_number = f"'{node.value[:40]}' cannot be read as a number. Put it in quotes."
        if kind != "null" and len(node.value) > _LONGEST_NUMBER:
            self.refuse(node, no_number)
        try:
            return self.yaml.constructor.construct_object(node)
        except (ValueError, IndexError, OverflowError):
            self.refuse(node, no_number)

    def _counted_text(self, node: Any) -> str:
        text = _text(node.value)
        self._characters += len(text)
        if self._characters > MAX_FILE_BYTES:
            self.refuse(node, TOO_LARGE)
        return text

    def _mapping(self, node: Any, location: Location, depth: int) -> dict[str, Any]:
        merged: list[dict[str, Any]] = []
        own: dict[str, Any] = {}
        for key_node, value in sorted(node.value, key=lambda pair: pair[0].tag != f"{_TAG}merge"):
            if not isinstance(key_node, ScalarNode):
                self.refuse(key_node, "A key must be text. Put quotes around text with { } or [ ] in it.")
            if key_node.tag == f"{_TAG}merge":
                for source in value.value if isinstance(value, SequenceNode) else [value]:
                    if not isinstance(source, MappingNode):
                        self.refuse(key_node, "'<<' takes the alias of a mapping. Give it one.")
                    merged.append(self.read(source, location, depth))
                continue
            key = self._counted_text(key_node)
            if key_node.tag == f"{_TAG}bool":
                key = key.lower()
            if key in own:
                first = self.lines[(*location, key)]
                self.refuse(key_node, f"'{key}' is given twice, here and on line {first}. Remove one.")
            self.lines[(*location, key)] = key_node.start_mark.line + 1
            own[key] = self.read(value, (*location, key), depth)
        # Of two merged mappings, the earlier wins.
        return {key: item for source in (*reversed(merged), own) for key, item in source.items()}


def _text(text: str) -> str:
    return normalized("NFC", _mended(text))


def _mended(text: str) -> str:
    # JSON escapes an emoji as two surrogates, which YAML's reader leaves apart.
    joined = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return joined.replace("\0", "\ufffd")


def repaired(data: Any) -> Any:
    """Return data that is within the limits without the lone surrogates and NULs that no store can hold."""
    if isinstance(data, Mapping):
        return {repaired(key): repaired(value) for key, value in data.items()}
    if isinstance(data, list):
        return [repaired(item) for item in data]
    return _mended(data) if isinstance(data, str) else data


def require_plain(data: Any) -> None:
    """Raise `SquadError` unless the data is JSON within the limits of size and depth."""
    waiting: list[tuple[Location, Any]] = [((), data)]
    values, characters = 1, 0
    while waiting:
        location, value = waiting.pop()
        if isinstance(value, Mapping | list | tuple):
            values += len(value)
            if len(location) > MAX_NESTING or values > MAX_VALUES:
                raise SquadError([Problem(TOO_LARGE if values > MAX_VALUES else TOO_DEEP)])
            for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
                characters += len(key) if isinstance(key, str) else 0
                waiting.append(((*location, key), item))
        elif isinstance(value, str):
            characters += len(value)
        elif isinstance(value, int) and abs(value) > sys.float_info.max:
            raise SquadError([Problem("This number is too large. Put it in quotes.", location)])
        elif not (isinstance(value, int | None) or (isinstance(value, float) and math.isfinite(value))):
            found = value if isinstance(value, float) else f"A {type(value).__name__}"
            raise SquadError([Problem(f"{found} is not a JSON value. Use text or a number.", location)])
        if characters > MAX_FILE_BYTES:
            raise SquadError([Problem(TOO_LARGE)])
