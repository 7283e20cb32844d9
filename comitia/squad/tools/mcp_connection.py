"""A worker's connection to one MCP server, made again whenever it is found dead."""

import asyncio
from contextlib import AsyncExitStack, suppress
from os import PathLike
from typing import Any, Protocol
from urllib.parse import parse_qsl, urlsplit

import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client

from comitia.errors import UnavailableError
from comitia.squad.tools.mcp_results import files_of, text_of
from comitia.squad.tools.tool import ToolError, api_name

_CONNECT_SECONDS = 120
_MOST_PAGES = 100
# Hiding shorter values, such as "1" or "true", would garble results.
_SHORTEST_SECRET = 8


class McpAddress(Protocol):
    """How to reach a server: the command that starts it, or its URL."""

    name: str
    command: list[str]
    env: dict[str, str]
    cwd: str | PathLike[str] | None
    url: str | None
    headers: dict[str, str]


class McpConnection:
    """Lists and calls a server's tools. All that it returns or raises is free of the server's secrets."""

    def __init__(self, server: McpAddress) -> None:
        self._server = server
        self._client: mcp.Client | None = None
        self._holder: asyncio.Task[None] | None = None
        self._hang_up = asyncio.Event()
        self._lock = asyncio.Lock()
        url = urlsplit(server.url or "")
        # The last word is the token of "Bearer TOKEN".
        headers = [part for value in server.headers.values() for part in (value, *value.split()[-1:])]
        given = [
            *server.env.values(),
            *headers,
            server.url,
            url.password,
            *dict(parse_qsl(url.query)).values(),
        ]
        secrets = {value for value in given if value and len(value) >= _SHORTEST_SECRET}
        self._secrets = sorted(secrets, key=len, reverse=True)

    def without_secrets(self, value: Any) -> Any:
        """Hide the server's secrets in JSON or in bytes, since a server may quote the key that it refuses."""
        if isinstance(value, dict):
            return {key: self.without_secrets(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.without_secrets(item) for item in value]
        for secret in self._secrets if isinstance(value, str) else ():
            value = value.replace(secret, "[hidden]")
        for secret in self._secrets if isinstance(value, bytes) else ():
            value = value.replace(secret.encode(), b"[hidden]")
        return value

    async def list_tools(self) -> list[mcp.Tool]:
        """Return every tool that the server offers."""
        client, tools, cursor = await self._live_client(), [], None
        try:
            for _ in range(_MOST_PAGES):
                page = await asyncio.wait_for(client.list_tools(cursor=cursor), _CONNECT_SECONDS)
                tools += page.tools
                if not (cursor := page.next_cursor):
                    return tools
            raise ValueError(f"its list of tools has over {_MOST_PAGES} pages")
        except Exception as error:
            raise self._unavailable(error) from None

    async def call(self, tool: str, arguments: dict[str, Any], key: str, *, may_repeat: bool) -> Any:
        """Return a tool's result as text, or as JSON if it has no other, in a list with any files.

        Raises:
            ToolError: The call was never sent, or the server says that it failed.
            UnavailableError: The call may or may not have acted, or else it may be repeated.
        """
        try:
            client = await self._live_client()
        except UnavailableError as error:
            raise error if may_repeat else ToolError(str(error)) from None
        meta: Any = {"comitia/idempotency_key": key}
        try:
            result = await client.call_tool(tool, arguments, meta=meta)
        except mcp.ConnectionClosedError as error:
            if may_repeat:
                raise self._unavailable(error) from None
            raise UnavailableError(
                f"The MCP server '{self._server.name}' went away during '{tool}'."
            ) from None
        except Exception as error:
            failure = f"The MCP server '{self._server.name}' failed: {self._reason(error)}"
            raise (ToolError if may_repeat else UnavailableError)(failure) from None
        told = text_of(result, self.without_secrets)
        if result.is_error:
            raise ToolError(str(told or f"'{tool}' failed and gave no reason."))
        if files := files_of(result, api_name(tool, f"{self._server.name}__"), self.without_secrets):
            return files if told is None else [told, *files]
        return told

    async def close(self) -> None:
        """Disconnect, and end the server's process if it has one."""
        holder, self._holder = self._holder, None
        if holder:
            self._hang_up.set()
            if self._client is None:
                holder.cancel()
            await asyncio.wait([holder])
        self._client = None

    async def _live_client(self) -> mcp.Client:
        # Asked before each call, because a call that finds the server dead cannot be told from one that
        # killed it, and could not be repeated.
        known = self._client
        if known:
            with suppress(Exception):
                await known.list_tools(cache_mode="bypass")
                return known
        async with self._lock:
            if self._client is not None and self._client is not known:
                return self._client
            await self.close()
            connected: asyncio.Future[mcp.Client] = asyncio.get_running_loop().create_future()
            self._hang_up = asyncio.Event()
            self._holder = asyncio.create_task(self._hold(connected, self._hang_up))
            try:
                self._client = await asyncio.wait_for(connected, _CONNECT_SECONDS)
            except Exception as error:
                raise self._unavailable(error) from None
            return self._client

    async def _hold(self, connected: "asyncio.Future[mcp.Client]", hang_up: asyncio.Event) -> None:
        # The SDK must be entered and left in one task, and cancels that task when its transport breaks.
        try:
            async with AsyncExitStack() as stack:
                client = await stack.enter_async_context(mcp.Client(await self._target(stack)))
                connected.set_result(client)
                await hang_up.wait()
        except Exception as error:
            if not connected.done():
                connected.set_exception(error)

    async def _target(self, stack: AsyncExitStack) -> Any:
        server = self._server
        if server.url is None:
            program, *arguments = server.command
            cwd = str(server.cwd) if server.cwd else None
            return mcp.StdioServerParameters(command=program, args=arguments, env=server.env, cwd=cwd)
        # The tool's own timeout bounds a call.
        http = httpx2.AsyncClient(headers=server.headers, timeout=httpx2.Timeout(30, read=None))
        await stack.enter_async_context(http)
        return streamable_http_client(server.url, http_client=http, keep_open_on_network_error=True)

    def _reason(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        return str(self.without_secrets(str(error) or type(error).__name__))[:500].rstrip(".")

    def _unavailable(self, error: Exception) -> UnavailableError:
        remedy = "its url and headers, and that it is running" if self._server.url else "its command and env"
        return UnavailableError(
            f"Cannot reach the MCP server '{self._server.name}': {self._reason(error)}. Check {remedy}."
        )
