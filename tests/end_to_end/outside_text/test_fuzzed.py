"""Whatever the text, a parser gives the right value or its own clear error, and never another exception."""

import csv
import difflib
import html
import io
import json
import re
import unicodedata
import warnings
from contextlib import suppress
from datetime import timedelta

import jmespath
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from benchmarks.hard_texts import pdf
from comitia.claude.conversation import framed
from comitia.claude.reply_json import parse_json
from comitia.claude.schemas import enforceable
from comitia.cli import options
from comitia.errors import InputError, did_you_mean
from comitia.formats import inspect_attachment, read_input, render_file, safe_name, terminal_text
from comitia.formats.json_schema import schema_errors
from comitia.formats.patterns import is_found
from comitia.formats.placeholders import placeholder
from comitia.formats.text import normalized, unescaped
from comitia.protocol.catalog import Task
from comitia.protocol.values import Value
from comitia.protocol.wire import decode, decode_untrusted, encode
from comitia.squad.base import SquadError, parse_duration
from comitia.squad.loading.files import load_squad, read_squad
from comitia.squad.loading.yaml_document import parse_document
from comitia.squad.models import TIERS
from comitia.squad.patterns import Plan
from comitia.squad.references import BrokenReferenceError, From, fill
from comitia.squad.tiers import Work, by_difficulty
from comitia.workflows.patterns.task_graph import flaw_in, in_order
from tests.end_to_end.outside_text.fuzzing import fuzzed, json_of, json_soup, json_values, soup, storable


def survives_the_wire(data):
    return decode(Value, encode(Value(data=data))).data == data


@fuzzed
@given(json_soup)
def test_a_reply_is_json_that_can_be_carried_or_is_refused(text):
    try:
        value = parse_json(text)
    except ValueError as error:
        assert str(error).startswith(("it is not JSON", "it is nested"))
    else:
        assert survives_the_wire(value)


@fuzzed
@given(json_values, st.sampled_from(["", "json", "JSON "]), st.sampled_from(["\n", "\r\n", "\n\n \n"]))
def test_fenced_json_is_found(value, language, newline):
    written = json.dumps(value).replace("`", r"\u0060")
    assert parse_json(f"Here:{newline}```{language}{newline}{written}{newline}```{newline}Done.") == value


@fuzzed
@given(json_soup.map(lambda text: f'{{"a":{text}}}'.encode()) | st.binary(max_size=12))
def test_workflow_input_can_be_carried_or_is_refused(data):
    try:
        value = decode_untrusted((RawValue(Payload(data=data)),))
    except ValueError as error:
        assert "JSON object" in str(error)
    else:
        assert survives_the_wire(value)


names = st.sampled_from(["a", "b", "ab"])
small_values = json_of(st.sampled_from([None, True, False, 0, 1, 1.0, 2.5, "", "a", "ab"]), names, 6)
patterns = st.sampled_from(["^a", "b$", "^(?!a)", r"(.)\1", "^.$"])


def schemas_around(inner):
    keywords = {
        **dict.fromkeys(("items", "contains", "not", "if", "then", "else", "propertyNames"), inner),
        **dict.fromkeys(("additionalProperties", "unevaluatedProperties", "unevaluatedItems"), inner),
        **dict.fromkeys(("anyOf", "allOf", "oneOf", "prefixItems"), st.lists(inner, min_size=1, max_size=2)),
        **dict.fromkeys(("properties", "dependentSchemas"), st.dictionaries(names, inner, max_size=2)),
        "patternProperties": st.dictionaries(patterns, inner, max_size=2),
    }
    entry = st.one_of([st.tuples(st.just(name), value) for name, value in keywords.items()])
    return st.lists(entry, min_size=1, max_size=3).map(dict)


simple_schemas = (
    st.booleans()
    | patterns.map(lambda pattern: {"pattern": pattern})
    | st.sampled_from(
        [{"uniqueItems": True}, {"required": ["a"]}, {"items": {"$ref": "#"}}, {"$ref": "#/$defs/word"}]
        + [{"type": kind} for kind in ("string", "integer", "object", "array")]
    )
)
schemas = schemas_around(st.recursive(simple_schemas, schemas_around, max_leaves=4)).map(
    lambda schema: schema | {"$defs": {"word": {"properties": {"a": {"type": "string"}}}}}
)


@fuzzed
@given(schemas, st.lists(small_values, min_size=3, max_size=3))
def test_a_schema_finds_what_the_librarys_own_keywords_find(schema, values):
    for value in values:
        expected = [
            (error.json_path, error.message) for error in Draft202012Validator(schema).iter_errors(value)
        ]
        found = [(error.json_path, error.message) for error in schema_errors(schema, value)]
        assert len(found) == min(len(expected), 5)
        assert set(found) <= set(expected)


@fuzzed
@given(schemas)
def test_any_schema_has_a_placeholder_and_a_format_or_none(schema):
    assert survives_the_wire(placeholder(schema))
    assert isinstance(enforceable(schema), dict | None)


@fuzzed
@given(
    soup(*"ab.^$|()[]*+?-&<", r"\d", r"\<", r"\b", r"\1", "(?=", "{2}", "[^", size=7),
    st.text("ab1<&- []", max_size=5),
)
def test_a_pattern_matches_as_pythons_does(pattern, text):
    try:
        with warnings.catch_warnings(action="ignore"):
            expected = bool(re.search(pattern, text))
    except (re.error, OverflowError):
        return
    assert is_found(pattern, text, 10) == expected


yaml_soup = soup(
    *"[]{},'\"\n\t#|>?\xa0",
    *(": ", "- ", "  ", "a", "&a ", "*a ", "<<: ", "---\n", "%YAML 1.1\n---\n"),
    *("!!int ", "!!float ", "!!bool ", "!!null ", "!!binary ", r"\U", r"\ud800"),
    *("0x", "0o", "1", "1:1", ".inf", "_", "2020-13-45", "f" * 500),
    *("name: s\n", "flow: ", "agents:\n  a: {instructions: ", "budget: "),
)


@fuzzed
@given(text=yaml_soup)
def test_a_squad_file_loads_or_has_its_mistakes_named(tmp_path, text):
    (path := tmp_path / "squad.yaml").write_text(text, encoding="utf-8")
    try:
        assert load_squad(path).name
    except SquadError as error:
        assert error.problems and all(problem.file == str(path) for problem in error.problems)


@fuzzed
@given(json_of(st.none() | st.booleans() | st.integers() | st.text("ab :#'\"\n", max_size=4), names))
def test_yaml_reads_json_as_json_does(value):
    assert parse_document("f", json.dumps({"a": value})).data == {"a": value}


FIELDS = """pipeline parallel each route vote review approval tool agent stages branches node by cases voters
producer reviewer input when from id timeout choices name arguments type properties $ref enum anyOf usd"""
fields = st.sampled_from(FIELDS.split())
squad_parts = json_of(
    st.sampled_from(["a", "", "#", "input.a", "3d", 0, -1, 1.5, 10**400, True, None]), fields
)


@fuzzed
@given(st.sampled_from(["flow", "output", "budget", "teams", "archive", "judging"]), squad_parts)
def test_a_definition_loads_or_has_its_mistakes_named(field, part):
    try:
        squad = read_squad({"name": "s", "agents": {"a": {"instructions": "Do."}}, "flow": "a", field: part})
    except SquadError as error:
        assert error.problems
    else:
        assert read_squad(squad.to_data()).to_data() == squad.to_data()


expressions = st.recursive(
    st.sampled_from(["input", "input.a", "@", "a", "'a'", "`1`", "`[1]`", "'nan'", "'1e999'"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                "{}|{}",
                "[{},{}]",
                "{}[]",
                "{}[::0]",
                "{}[0]",
                "{}[?{}]",
                "{}||{}",
                "{}=={}",
                "{}<{}",
                "{}.*",
                "join({},{})",
            ]
            + [
                "sort_by({},&{})",
                "max_by({},&{})",
                "contains({},{})",
                "merge({},{})",
                "not_null({},{})",
                "&{}",
                "[&{}]",
            ]
            + [
                f"{name}({{}})"
                for name in ("ceil", "to_number", "to_string", "sum", "avg", "sort", "length", "keys")
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=4,
)


@fuzzed
@given(expressions | soup(*"a.[]|(),`'\"@&*{}:?", "-1"), small_values)
def test_a_reference_gives_what_jmespath_gives_or_is_broken(expression, value):
    with suppress(SquadError, BrokenReferenceError):
        found = fill(From(expression).model_dump(), {"input": value})
        assert found == jmespath.search(expression, {"input": value})
        assert survives_the_wire(found)


@fuzzed
@given(soup(*"smhdw1. -", "9" * 400, "٣", size=6) | st.floats() | st.integers())
def test_a_duration_is_in_range_or_is_refused(value):
    try:
        assert timedelta(0) < parse_duration(value) <= timedelta(days=3650)
    except ValueError as error:
        assert "is not a duration" in str(error)


table_soup = soup(*',;\t|"\n\r a1#', "sep=", "\ufeff", "Total", "a,b\n", "1,2\n", size=20)


@fuzzed
@given(text=table_soup | json_soup, suffix=st.sampled_from([".csv", ".tsv", ".json", ".jsonl", ".txt"]))
def test_an_input_file_is_read_or_is_named_in_a_refusal(tmp_path, text, suffix):
    (path := tmp_path / f"input{suffix}").write_bytes(text.encode())
    try:
        value = read_input(path)
    except InputError as error:
        assert str(path) in str(error)
    else:
        assert survives_the_wire(value)


@fuzzed
@given(json_values | soup(*',"\n\r=+@ a\t'))
def test_a_saved_table_holds_no_formula(value):
    rows = csv.reader(io.StringIO(render_file("a.csv", value).decode("utf-8-sig"), newline=""))
    assert not any(cell.lstrip().startswith(("=", "+", "@")) for row in rows for cell in row)


@fuzzed
@given(soup(*"/\\. a:", "..", "con"))
def test_a_file_name_stays_in_its_folder_or_is_refused(name):
    with suppress(InputError):
        assert not {"", ".", ".."} & set(safe_name(name).split("/"))


FILES = [
    pdf(b"BT /F 1 Tf (word) Tj ET /X Do", b"/X Do"),
    b"GIF89a\1\0\1\0\0\0\0,\0\0\0\0\1\0\1\0\0\2\2D\1\0;",
    b"text",
]


@fuzzed
@given(st.sampled_from(FILES), st.integers(0, 1000), st.binary(max_size=4))
def test_a_damaged_attachment_is_bounded_or_is_named_in_a_refusal(data, place, damage):
    place %= len(data)
    try:
        attachment = inspect_attachment("file", data[:place] + damage + data[place + len(damage) :])
    except InputError as error:
        assert str(error).startswith("file ")
    else:
        assert 0 < attachment.max_input_tokens <= 1_000_000


@fuzzed
@given(soup(*"</> \n", "input", "INPUT", "task", "from="))
def test_framed_text_cannot_close_its_frame(text):
    assert len(re.findall(r"<\s*/?\s*(?:input|task)\s*>", framed("input", text), re.IGNORECASE)) == 2


@fuzzed
@given(soup(*"&#;x1\x1b\r\n\u0301\u0316\u202eeé", "amp", "lt", "&#" + "9" * 5000))
def test_text_is_normalized_unescaped_and_made_safe_for_a_terminal(text):
    assert normalized("NFC", text) == unicodedata.normalize("NFC", text)
    assert unescaped(html.escape(text)) == text
    assert len(unescaped(text)) <= len(text)
    assert not {"\x1b", "\r", "\u202e"} & set(terminal_text(text))


@fuzzed
@given(soup("please ", "sort", "fraud", " ", "İ", "ſort"), st.integers(0, 5))
def test_every_task_gets_a_tier(task, rejections):
    assert by_difficulty(Work("a", task, rejections=rejections))[0] in TIERS[min(rejections, 2) :]


@fuzzed
@given(st.text("abc", max_size=5), st.lists(st.text("abc", max_size=5), max_size=20))
def test_a_hint_names_the_closest_word(word, known):
    close = difflib.get_close_matches(word, known, n=1)
    assert did_you_mean(word, known).startswith(
        f"Did you mean '{close[0]}'" if close else ("Choose", "There")
    )


@fuzzed
@given(
    st.lists(
        st.builds(
            Task, id=names | storable, agent=names, task=st.just("Do."), needs=st.lists(names, max_size=1)
        ),
        max_size=3,
    )
)
def test_a_plan_without_a_flaw_can_run_in_order(tasks):
    if flaw_in(tasks, Plan(planner="a", executors=["a", "b"]), {}) is None:
        order = [task.id for task in in_order(tasks)]
        assert len(order) == len(tasks)
        assert all(order.index(need) < order.index(task.id) for task in tasks for need in task.needs)


@fuzzed
@given(soup(*"=,:$.1-", "usd=", "calls=", "inf", "nan", "a:=", "NaN", "1e999", "9" * 400, "9" * 5000, size=4))
def test_an_option_is_read_or_is_named_in_a_refusal(text):
    for option, parse in [
        ("--budget", lambda: options.parse_budget(text).model_dump()),
        ("--context", lambda: options.parse_context([text])),
    ]:
        try:
            assert survives_the_wire(parse())
        except InputError as error:
            assert option in str(error)
