"""The rules for which the real Messages API answers 400."""

import json
import re
from collections import Counter
from collections.abc import Container
from functools import lru_cache
from itertools import groupby
from typing import Any

from jsonschema import Draft202012Validator

from comitia.testing.file_rules import file_problems
from comitia.testing.prompt import BilledPrompt, Tokenizer, sign, text_tokens
from comitia.testing.request import Block, Request, blocks_of

MAX_CACHE_MARKERS = 4
MAX_STRICT_TOOLS = 20
MAX_UNIONS = 16
MAX_OPTIONAL = 24
_PROPERTY_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
_SCHEMA_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items", "minItems", "enum", "const"),
    *("anyOf", "allOf", "$ref", "$defs", "definitions", "$schema"),
    *("title", "description", "default", "format", "pattern"),
}


class BrokenRuleError(Exception):
    """The real API would refuse this request."""


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise BrokenRuleError(problem)


def checked_prompt(
    body: dict[str, Any],
    paused: Container[str],
    *,
    counting: bool = False,
    tokenizer: Tokenizer = text_tokens,
) -> BilledPrompt:
    """Read a request, or raise `BrokenRuleError`.

    Args:
        paused: Digests of the prompts that were answered with `pause_turn`.
        counting: The request only counts tokens, so it has no `max_tokens`.
    """
    try:
        _check_settings(body, counting)
        _check_tools(body.get("tools") or [])
        _check_content(body)
        _check_search(body, counting)
        for problem in file_problems(body):
            raise BrokenRuleError(problem)
        _check_tool_rounds(body["messages"])
        prompt = BilledPrompt(body, tokenizer)
        _check_ending(prompt, paused)
        _check_thinking(prompt)
        _check_cache_markers(prompt)
    except (KeyError, TypeError, AttributeError) as error:
        raise BrokenRuleError(f"a field is missing or has the wrong type: {error!r}") from error
    return prompt


def _check_settings(body: dict[str, Any], counting: bool) -> None:
    try:
        json.dumps(body, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise BrokenRuleError("the body is not valid JSON: it has a lone surrogate") from None
    _require(body.get("model"), "model: is required")
    _require(counting or (type(body.get("max_tokens")) is int and body["max_tokens"] > 0), "max_tokens: < 1")
    for name in ("temperature", "top_p", "top_k", "output_format"):
        _require(name not in body, f"{name}: is not supported")
    for name, values in {
        "inference_geo": ("global", "us"),
        "service_tier": ("auto", "standard_only"),
    }.items():
        _require(not counting or name not in body, f"{name}: is not accepted when counting tokens")
        _require(body.get(name) in (None, *values), f"{name}: must be {' or '.join(values)}")
    _require("budget_tokens" not in (body.get("thinking") or {}), "thinking.budget_tokens: is not supported")
    choice = (body.get("tool_choice") or {}).get("type")
    _require(choice not in ("any", "tool"), "tool_choice: a tool cannot be forced")
    if output_format := (body.get("output_config") or {}).get("format"):
        _check_schema(output_format["schema"], "output_config.format.schema")


def _check_tools(tools: list[dict[str, Any]]) -> None:
    names: set[str] = set()
    for tool in tools:
        name = tool["name"]
        _require(_TOOL_NAME.fullmatch(name), f"tools: the name {name!r} does not match {_TOOL_NAME.pattern}")
        _require(name not in names, f"tools: names must be unique, and {name!r} is not")
        names.add(name)
        if tool.get("type") in (None, "custom"):
            _check_input_schema(json.dumps(tool["input_schema"]), f"tools.{name}.input_schema")
        if tool.get("strict"):
            _check_schema(tool["input_schema"], f"tools.{name}.input_schema")
    strict = sum(bool(tool.get("strict")) for tool in tools)
    _require(strict <= MAX_STRICT_TOOLS, f"tools: at most {MAX_STRICT_TOOLS} may be strict")


def _check_input_schema(text: str, where: str) -> None:
    schema = json.loads(text)
    _require(schema.get("type") == "object", f"{where}: input must be an object")
    _require(
        not schema.keys() & {"anyOf", "oneOf", "allOf"},
        f"{where}: does not support oneOf, allOf, or anyOf at the top level",
    )
    _require(_is_json_schema(text), f"{where}: JSON schema is invalid. It must match draft 2020-12")
    waiting = [schema]
    while waiting:
        part = waiting.pop()
        for name in part.get("properties", ()):
            _require(
                _PROPERTY_NAME.fullmatch(name),
                f"{where}: the property {name!r} does not match {_PROPERTY_NAME.pattern}",
            )
        waiting += [
            inner for inner in (*_children(part), *part.get("$defs", {}).values()) if isinstance(inner, dict)
        ]


@lru_cache(maxsize=1024)
def _is_json_schema(text: str) -> bool:
    return Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(json.loads(text))


def _children(schema: dict[str, Any]) -> list[Any]:
    options = [option for key in ("anyOf", "oneOf", "allOf") for option in schema.get(key, [])]
    return [
        *schema.get("properties", {}).values(),
        *options,
        *([schema["items"]] if "items" in schema else []),
    ]


def _check_schema(root: dict[str, Any], where: str) -> None:
    counts: Counter[str] = Counter()

    def visit(schema: dict[str, Any], inside: tuple[str, ...]) -> None:
        for keyword in schema:
            _require(keyword in _SCHEMA_KEYWORDS, f"{where}: '{keyword}' is not supported")
        _require(schema.get("minItems", 0) <= 1, f"{where}: 'minItems' above 1 is not supported")
        types = schema.get("type", [])
        types = [types] if isinstance(types, str) else types
        if "object" in types:
            closed = schema.get("additionalProperties") is False
            _require(closed, f"{where}: 'additionalProperties' must be false on every object")
        counts["unions"] += "anyOf" in schema or len(types) > 1
        counts["optional"] += len(schema.get("properties", {}).keys() - set(schema.get("required", [])))
        _require(counts["unions"] <= MAX_UNIONS, f"{where}: at most {MAX_UNIONS} parameters may be unions")
        _require(
            counts["optional"] <= MAX_OPTIONAL, f"{where}: at most {MAX_OPTIONAL} parameters may be optional"
        )
        if reference := schema.get("$ref"):
            _require(reference not in inside, f"{where}: recursive schemas are not supported")
            target = root
            for part in reference.split("/")[1:]:
                _require(part in target, f"{where}: the reference {reference!r} leads nowhere")
                target = target[part]
            visit(target, (*inside, reference))
        for child in _children(schema):
            visit(child, inside)

    visit(root, ("#",))


def _check_search(body: dict[str, Any], counting: bool) -> None:
    for tool in body.get("tools") or []:
        if not (tool.get("type") or "").startswith("web_search_"):
            continue
        _require(not counting, "tools: server tools are not supported when counting tokens")
        allowed, blocked = tool.get("allowed_domains") or [], tool.get("blocked_domains") or []
        _require(
            not (allowed and blocked), "tools.web_search: give allowed_domains or blocked_domains, not both"
        )
        _require(
            all("://" not in name for name in allowed + blocked), "tools.web_search: a domain has no scheme"
        )
        if tool["type"] != "web_search_20250305" and tool.get("allowed_callers") != ["direct"]:
            _require(
                "haiku-4" not in body["model"], "tools.web_search: this model cannot search through code"
            )
            is_resumed = body["messages"][-1]["role"] == "assistant"
            _require(
                body.get("container") or not is_resumed, "container: is required to resume code execution"
            )


def check_betas(request: Request) -> None:
    """Raise `BrokenRuleError` if a request uses a beta feature that its header does not name."""
    thinking = request.body.get("thinking")
    if isinstance(thinking, dict) and thinking.get("display") == "updates":
        is_named = "thinking-display-updates-" in request.headers.get("anthropic-beta", "")
        _require(is_named, "thinking.display: 'updates' needs its beta header")


def _check_content(body: dict[str, Any]) -> None:
    _require(body["messages"], "messages: at least one is required")
    _check_blocks(blocks_of(body.get("system")), "system")
    for index, message in enumerate(body["messages"]):
        _require(message["role"] in ("user", "assistant", "system"), f"messages.{index}: unknown role")
        _require(message["content"], f"messages.{index}: content must not be empty")
        _check_blocks(blocks_of(message["content"]), f"messages.{index}")


def _check_blocks(blocks: list[Block], where: str) -> None:
    for block in blocks:
        if block["type"] == "text":
            _require(block["text"].strip(), f"{where}: text blocks must not be empty or blank")
        elif block["type"] == "tool_result":
            content = block.get("content")
            _require(content or not block.get("is_error"), f"{where}: an error result must not be empty")
            if not isinstance(content, str):
                _check_blocks(blocks_of(content), where)


def _check_tool_rounds(messages: list[dict[str, Any]]) -> None:
    asked: list[str] = []
    used: set[str] = set()
    # The API joins neighbouring messages of one role into a turn.
    for role, turn in groupby(messages, key=lambda message: message["role"]):
        blocks = [block for message in turn for block in blocks_of(message["content"])]
        answered = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        _require(
            sorted(answered) == sorted(asked) and (role == "user" or not answered),
            f"messages: each tool_use needs one tool_result in the next user message; "
            f"asked {asked}, answered {answered}",
        )
        first = all(block["type"] == "tool_result" for block in blocks[: len(answered)])
        _require(first, "messages: tool_result blocks must come first in their message")
        asked = [block["id"] for block in blocks if block["type"] == "tool_use"]
        for call_id in asked:
            _require(call_id not in used, f"messages: tool_use ids must be unique, and {call_id!r} is not")
            used.add(call_id)
    _require(not asked, f"messages: no tool_result follows the tool_use {asked}")


def _check_ending(prompt: BilledPrompt, paused: Container[str]) -> None:
    if prompt.prefixes[-1].role != "assistant":
        return
    before = next((prefix.digest for prefix in reversed(prompt.prefixes) if prefix.role != "assistant"), "")
    _require(before in paused, "messages: the conversation must not end on an assistant turn")


def _check_thinking(prompt: BilledPrompt) -> None:
    digest = ""
    for prefix in prompt.prefixes:
        if prefix.block.get("type") == "thinking":
            _require(
                prefix.block["signature"] == sign(digest, prefix.block["thinking"]),
                "messages: invalid signature in a thinking block: the block, or the system prompt, "
                "tools or messages before it, changed",
            )
        digest = prefix.digest


def _check_cache_markers(prompt: BilledPrompt) -> None:
    marked = [prefix for prefix in prompt.prefixes if prefix.lifetime]
    _require(len(marked) <= MAX_CACHE_MARKERS, f"cache_control: at most {MAX_CACHE_MARKERS} markers")
    _require(all(p.block.get("type") != "thinking" for p in marked), "cache_control: not allowed on thinking")
    lifetimes = [str(prefix.lifetime) for prefix in marked]
    _require(set(lifetimes) <= {"5m", "1h"}, "cache_control: ttl must be 5m or 1h")
    _require(lifetimes == sorted(lifetimes), "cache_control: a 1h marker must not follow a 5m one")
