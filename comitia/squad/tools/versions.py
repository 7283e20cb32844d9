"""Short hashes of a tool's parts, which tell whether it has changed since a run began."""

import ast
import inspect
import json
from collections.abc import Hashable
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from textwrap import dedent
from typing import Any

from comitia.squad.tools.signatures import layers_of
from comitia.squad.tools.tool import Tool

# Comitia's own functions, such as the one that calls an MCP server, change with its version and are left out.
_OWN_FOLDER = str(Path(__file__).parent)


@lru_cache(maxsize=4096)
def version_of(tool: Tool[..., Any]) -> dict[str, str]:
    """Hash each part of a tool. Source is read from its file, so ask soon after that was imported."""
    condition = code_of(tool.approval) if callable(tool.approval) else tool.approval
    parts = {
        "arguments": tool.input_schema,
        "description": tool.description,
        "approval": [condition, tool.approvers, tool.required, str(tool.approval_timeout)],
        "retries": [tool.idempotent, tool.attempts, str(tool.timeout)],
        "code": code_of(tool.function),
    }
    return {name: short_hash(part) for name, part in parts.items()}


@lru_cache(maxsize=4096)
def code_version(function: Hashable) -> str:
    """Hash the code of a guard, or of any other function."""
    return short_hash(code_of(function))


def short_hash(value: Any) -> str:
    """Hash JSON, whatever the order of its keys."""
    return sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:8]


def code_of(function: Any) -> list[str]:
    """Return the source of a function and of those that it wraps, but for comments, docstring and layout."""
    layers = [each for each in layers_of(function) if inspect.isfunction(each)]
    return [_source(each) for each in layers if not each.__code__.co_filename.startswith(_OWN_FOLDER)]


def _source(function: Any) -> str:
    try:
        text = dedent(inspect.getsource(function.__code__))
    except OSError:
        # It was typed at a prompt, or is installed without its source.
        return ""
    try:
        written = ast.parse(text).body[0]
    except SyntaxError:
        # A lambda comes with the lines around it, which need not be a statement.
        return " ".join(text.split())
    if not isinstance(written, ast.FunctionDef | ast.AsyncFunctionDef):
        return ast.unparse(written)
    if function.__code__.co_name == "<lambda>":
        return "\n".join(map(ast.unparse, written.decorator_list))
    return "\n".join(map(ast.unparse, written.body[ast.get_docstring(written) is not None :]))
