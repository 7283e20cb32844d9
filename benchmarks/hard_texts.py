"""Each parser of outside text, with its worst texts. A text's length is in proportion to `n`."""

import io
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pypdf import PdfWriter
from pypdf.generic import DictionaryObject, NameObject, StreamObject
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from comitia.activities.memory.recall import _CITATION
from comitia.claude.conversation import framed
from comitia.claude.reply_json import parse_json
from comitia.claude.schemas import enforceable
from comitia.cli import options, output
from comitia.errors import did_you_mean
from comitia.formats import inspect_attachment, read_input, render_file, safe_name, terminal_text
from comitia.formats.json_schema import check_against
from comitia.formats.placeholders import placeholder
from comitia.formats.text import unescaped
from comitia.protocol.catalog import Task
from comitia.protocol.payload import to_json
from comitia.protocol.wire import decode_untrusted
from comitia.squad.base import parse_duration
from comitia.squad.loading.files import load_squad, read_squad
from comitia.squad.loading.yaml_document import parse_document
from comitia.squad.patterns import Plan
from comitia.squad.references import fill
from comitia.squad.tiers import Work, by_difficulty
from comitia.store.records.legacy_prompts import _MESSAGE, _PASSAGE
from comitia.workflows.patterns.task_graph import flaw_in

FOLDER = tempfile.TemporaryDirectory()


class Case(NamedTuple):
    name: str
    parse: Callable[[Any], object]
    text: Callable[[int], Any]
    size: int = 2_000


def cases(parser: str, parse: Callable[[Any], object], size: int = 2_000, **texts: Callable) -> list[Case]:
    return [Case(f"{parser}: {name.replace('_', ' ')}", parse, text, size) for name, text in texts.items()]


def from_file(read: Callable[[Path], object], name: str) -> Callable[[str], object]:
    def parse(text: str) -> object:
        path = Path(FOLDER.name, name)
        path.write_text(text, encoding="utf-8")
        return read(path)

    return parse


class Terminal(io.StringIO):
    def isatty(self) -> bool:
        return True


def printed(show: Callable[[str], None], stream: type[io.StringIO] = Terminal) -> Callable[[str], None]:
    def parse(text: str) -> None:
        with redirect_stdout(stream()):
            show(text)

    return parse


def each(form: str, n: int, separator: str = "") -> str:
    return separator.join(form.replace("#", f"{number:05}") for number in range(n))


def keys(n: int) -> dict[str, int]:
    return {f"k{number:05}": number for number in range(n)}


def marks(n: int) -> str:
    return "a" + "\u0301" * n + "\u0316" * n


def nested(n: int, wrap: Callable[[Any], Any], value: Any = 1) -> Any:
    for _ in range(n):
        value = wrap(value)
    return value


def diamonds(n: int, join: Callable[[list], dict], last: dict) -> dict:
    """A schema in which each definition refers twice to the next."""
    parts = {f"d{i}": join([{"$ref": f"#/$defs/d{i + 1}"} for _ in "ab"]) for i in range(n)}
    return {"$ref": "#/$defs/d0", "$defs": parts | {f"d{n}": last}}


def as_fields(parts: list) -> dict:
    return {"type": "object", "properties": dict(zip("ab", parts, strict=True))}


def squad(flow: Any = "a", **fields: Any) -> dict:
    return {"name": "s", "agents": {"a": {"instructions": "Do."}}, "flow": flow, **fields}


def with_output(schema: dict) -> dict:
    return squad(agents={"a": {"instructions": "Do.", "output": schema}})


def doubling_teams(n: int, levels: int) -> dict:
    teams = {f"t{i}": {"flow": {"pipeline": [f"t{i + 1}"] * 2}} for i in range(levels)}
    last = {"flow": {"agent": "a", "input": [{"from": "task"}] * n}}
    return squad("t0", teams=teams | {f"t{levels}": last})


def pdf(drawing: bytes, form: bytes = b"") -> bytes:
    def named(**entries: Any) -> DictionaryObject:
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    writer, content, inner = PdfWriter(), StreamObject(), StreamObject()
    fonts = named(F=named(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica")))
    content.set_data(drawing)
    inner.set_data(form)
    inner.update(named(Subtype=NameObject("/Form"), Resources=named(Font=fonts)))
    page = writer.add_blank_page(100, 100)
    page.update(named(Resources=named(Font=fonts, XObject=named(X=writer._add_object(inner)))))
    page.replace_contents(content.flate_encode())
    writer.write(saved := io.BytesIO())
    return saved.getvalue()


BRANCHING = {"anyOf": [{"type": "array", "items": {"$ref": "#"}, "minItems": least} for least in (2, 1)]}
PLAN = Plan(planner="a", executors=["a"])
read_yaml = partial(parse_document, "squad.yaml")

CASES = [
    *cases(
        "reply",
        parse_json,
        open_fence=lambda n: "```json" + "\n" * n,
        open_fence_and_spaces=lambda n: "```" + " " * n,
        many_fences=lambda n: "```a\n" * n,
        backticks=lambda n: "`" * n,
        brackets=lambda n: "[" * n,
        digits=lambda n: "9" * 5 * n,
        decimals=lambda n: "0." + "9" * n,
        a_long_list=lambda n: to_json([{"a": 1.5}] * n),
    ),
    *cases(
        "workflow input",
        lambda text: decode_untrusted((RawValue(Payload(data=text.encode())),)),
        brackets=lambda n: '{"a":' * n,
        many_keys=lambda n: to_json(keys(n)),
    ),
    *cases(
        "schema",
        lambda pair: check_against(*pair),
        300,
        nested_repeats=lambda n: ({"pattern": "^(a+)+$"}, "a" * 30 * n + "!"),
        trailing_space=lambda n: ({"pattern": r"\s+$"}, " " * 30 * n + "!"),
        lookahead=lambda n: ({"pattern": "^(?=a)(a|aa)+$"}, "a" * n + "!"),
        pattern_for_keys=lambda n: (
            {"patternProperties": {"^(a+)+$": {}}, "additionalProperties": False},
            {"a" * 30 * n + "!": 1},
        ),
        unique_objects=lambda n: ({"uniqueItems": True}, [{"a": number} for number in range(n)]),
        colliding_numbers=lambda n: ({"uniqueItems": True}, [number * (2**61 - 1) for number in range(n)]),
        unevaluated_keys=lambda n: (
            {"allOf": [{"patternProperties": {"^k": {}}}], "unevaluatedProperties": False},
            keys(n),
        ),
        unevaluated_items=lambda n: ({"allOf": [{"items": {}}], "unevaluatedItems": False}, [1] * 10 * n),
        all_items_wrong=lambda n: ({"anyOf": [{"items": {"type": "string"}}]}, [1] * n),
    ),
    *cases(
        "schema",
        lambda pair: check_against(*pair),
        6,
        nested_anyOf=lambda n: (BRANCHING, nested(n, lambda value: [value])),
        shared_definitions=lambda n: (diamonds(n, lambda parts: {"anyOf": parts}, {"type": "null"}), 1),
    ),
    Case(
        "output format: shared definitions",
        enforceable,
        lambda n: diamonds(n, as_fields, {"type": "null"}),
        50,
    ),
    Case(
        "placeholder: nested lists",
        lambda schema: to_json(placeholder(schema)),
        lambda n: nested(n, lambda items: {"type": "array", "minItems": 100, "items": items}, {}),
        3,
    ),
    *cases(
        "YAML",
        read_yaml,
        aliases_of_a_text=lambda n: f"a: &a {'é' * 20 * n}\nb: [{'*a,' * (n // 4)}]",
        aliases_as_keys=lambda n: f"a: &a {'x' * 20 * n}\nb: [{'{*a : 1},' * (n // 8)}]",
        brackets=lambda n: "[" * n,
        dashes=lambda n: "-" * n + "\n- a: b: c",
        combining_marks=marks,
        escaped_marks=lambda n: '"a' + r"\u0301" * n + r"\u0316" * n + '"',
        hexadecimal=lambda n: "0x" + "f" * n,
        base_sixty=lambda n: "%YAML 1.1\n---\n1" + ":1" * n,
        nearly_a_number=lambda n: "1" * n + "x",
        blank_lines=lambda n: "a: |\n" + " \n" * n + "  b",
        spaces=lambda n: "a" + " " * n + "b",
    ),
    *cases(
        "YAML",
        read_yaml,
        300,
        merge_keys=lambda n: "<<: [" + each("{k#: 1},", n) + "]",
        many_keys=lambda n: each("k#: 1\n", n),
        doubling_aliases=lambda n: (
            "a0: &a0 []\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(n))
        ),
    ),
    Case(
        "squad file: many agents",
        from_file(load_squad, "squad.yaml"),
        lambda n: "name: s\nflow: a00000\nagents:\n" + each("  a#: {instructions: Do.}\n", n),
        50,
    ),
    *cases(
        "squad",
        read_squad,
        200,
        unknown_fields=lambda n: squad(**keys(n)),
        marks_in_a_name=lambda n: squad(name=marks(10 * n)),
        teams_that_multiply_references=lambda n: doubling_teams(n, 8),
        unknown_names=lambda n: squad(
            agents={name: {"instructions": "Do."} for name in keys(n)},
            teams={f"t{name}": {"flow": f"{name}x"} for name in keys(n)},
        ),
        a_wide_schema=lambda n: with_output({"properties": {name: {} for name in keys(n)}}),
        a_schema_with_objects_as_types=lambda n: with_output({"type": [{"a": i} for i in range(n)]}),
    ),
    *cases(
        "reference",
        lambda pair: fill({"from": pair[0]}, {"input": pair[1]}),
        join=lambda n: ("join(input.a, input.b)", {"a": "x" * 2 * n, "b": ["y"] * 2 * n}),
        a_missing_field=lambda n: ("input[].mising", [keys(5)] * n),
        a_long_missing_field=lambda n: (
            "input." + "ab" * 90,
            {name + "ba" * 90: 1 for name in keys(n // 10)},
        ),
        sorting=lambda n: ("sort_by(input, &a)[?a > `5`].{b: a}", [{"a": i * 7 % 13} for i in range(n)]),
    ),
    Case(
        "reference: doubling",
        lambda text: fill({"from": text}, {"input": [1]}),
        lambda n: "input" + "|[@,@][]" * n,
        18,
    ),
    Case(
        "template: copies of its input",
        lambda n: to_json(fill([{"from": "input"}] * n, {"input": [1] * n})),
        int,
        1_000,
    ),
    *cases(
        "hint",
        lambda pair: did_you_mean(*pair),
        long_words=lambda n: ("ab" * n, ["ba" * n]),
        many_words=lambda n: ("k0001x", keys(n // 10)),
    ),
    Case(
        "plan: many tasks",
        lambda tasks: flaw_in(tasks, PLAN, {}),
        lambda n: [Task(id=name, agent="a", task="Do.", needs=[name]) for name in keys(n)],
        500,
    ),
    *cases(
        "duration",
        parse_duration,
        digits=lambda n: "1" * n,
        parts=lambda n: "1s " * n + "!",
        spaces=lambda n: " " * n,
    ),
    *cases(
        "tier",
        lambda task: by_difficulty(Work("a", task)),
        symbols=lambda n: "!" * n,
        spaces=lambda n: "please" + " " * n,
        near_words=lambda n: "high " * n,
    ),
    *cases(
        "framing",
        partial(framed, "input"),
        spaces=lambda n: "<" + " " * n,
        tags=lambda n: "</input>" * n,
        brackets=lambda n: "< " * n,
    ),
    *cases(
        "judge's passages",
        _PASSAGE.findall,
        unclosed=lambda n: "<passage a>\n" * n,
        unended=lambda n: "<passage " * n,
    ),
    *cases(
        "note",
        lambda text: _CITATION.sub("", unescaped(text)),
        digits=lambda n: "&#" + "9" * n,
        citations=lambda n: " [1" * n,
    ),
    Case(
        "chat: closing tags",
        _MESSAGE.fullmatch,
        lambda n: '<message from="user">\n' + "\n</message>" * n + "!",
    ),
    *cases(
        "JSON input",
        from_file(read_input, "input.json"),
        brackets=lambda n: "[" * n,
        lines=lambda n: '{"a": 1}\n' * n,
        a_repeated_key=lambda n: "{" + each('"k#": 1,', n) + '"k00000": 1}',
    ),
    *cases(
        "table",
        from_file(read_input, "input.csv"),
        rows=lambda n: "a,b\n" + "1,2\n" * n,
        columns=lambda n: "a," * n + "\n" + "1\n" * n,
        an_open_quote=lambda n: 'a,b\n"' + "1,2\n" * n,
        blank_rows=lambda n: "a,b\n" + ",\n" * n + "1,2",
    ),
    *cases(
        "saved CSV",
        partial(render_file, "out.csv"),
        rows_that_share_no_field=lambda n: [{name: 1} for name in keys(2 * n)],
        a_long_parent=lambda n: [{"x" * 3 * n: keys(n)}],
        spaces=lambda n: " " * n + "a",
        formulas=lambda n: "=1,2\n" * n,
    ),
    *cases("file name", safe_name, folders=lambda n: "a/" * n, device=lambda n: "con" + " " * n + "x"),
    Case("attachment: text", partial(inspect_attachment, "a.txt"), lambda n: b" \n" * 10 * n + b"a"),
    *cases(
        "attachment",
        partial(inspect_attachment, "a.pdf"),
        300,
        a_PDF_of_many_words=lambda n: pdf(b"BT /F 1 Tf (word) Tj 0 -1 Td ET " * n),
        a_PDF_that_repeats_a_form=lambda n: pdf(b"/X Do " * n, form=b"%" + b"x" * 100 * n + b"\n"),
    ),
    Case("option: price", lambda text: options.priced(None, "m", text), lambda n: "1" * n),
    Case("option: budget", options.parse_budget, lambda n: each("k#=1", n, ","), 200),
    Case(
        "pipe: spaces",
        printed(lambda text: output.show(output.text(text)), io.StringIO),
        lambda n: "a" + " " * n + "b" + " " * n,
        6_000,
    ),
    Case("terminal: escapes", terminal_text, lambda n: "\x1b" * n),
    *(
        case
        for name, show in {
            "terminal line": output.say,
            "terminal table": lambda text: output.print_table(["a"], [[text]]),
        }.items()
        for case in cases(
            name,
            printed(show),
            spaces=lambda n: "a" + " " * n + "b" + " " * n,
            tabs=lambda n: "a\t" * (n // 4),
            one_word=lambda n: "界" * n,
            lines=lambda n: "a\n" * (n // 100),
        )
    ),
]
