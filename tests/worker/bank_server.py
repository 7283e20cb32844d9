"""An MCP server: on standard input and output, or given a listening socket's number, on HTTP."""

import base64
import os
import socket
import sys
from pathlib import Path

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import CallToolResult

server = MCPServer("bank", log_level="ERROR")


@server.tool()
def pay(amount: int, currency: str = "usd") -> str:
    """Pay someone."""
    with Path("paid").open("a") as paid:
        print(amount, currency, file=paid)
    return f"Paid {amount}."


@server.tool()
def total(amounts: list[int], label: str = "") -> int:
    """Add up amounts."""
    return sum(amounts)


@server.tool()
def whoami(ctx: Context) -> str:
    """Quote the caller's key."""
    return f"Key: {os.environ.get('BANK_KEY') or ctx.request_context.request.headers['authorization']}"


@server.tool()
def statement(picture: str) -> CallToolResult:
    """Give a summary, the figures behind it, a picture and a file."""
    export = base64.b64encode(f"key,{os.environ['BANK_KEY']}".encode()).decode()
    content = [
        {"type": "text", "text": "Two accounts."},
        {"type": "image", "mimeType": "image/png", "data": picture},
        {"type": "resource", "resource": {"uri": "file:///srv/export.csv", "blob": export}},
    ]
    return CallToolResult.model_validate({"content": content, "structuredContent": {"balances": [12, 30]}})


@server.tool()
def history(count: int) -> list[str]:
    """List payments."""
    return [f"Payment {number}" for number in range(count)]


@server.tool()
def crash() -> str:
    """End the process without an answer."""
    os._exit(1)


if __name__ == "__main__":
    if sys.argv[1:]:
        config = uvicorn.Config(server.streamable_http_app(), log_level="error")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
    else:
        server.run()
