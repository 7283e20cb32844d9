"""What every request passes before a route sees it: its host, its origin, its token and its size."""

import ipaddress
from urllib.parse import unquote, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from comitia.store.access import tokens
from comitia.store.access.tokens import Identity
from comitia.web.problems import response_for
from comitia.web.site import Site

# Every other address under /api needs a token, whatever its route remembers to ask for.
PUBLIC = {"/api/health", "/api/sign-in"}
MAX_BODY_BYTES = 2_000_000
# 32 MB of files, a third larger in base64, and an input beside them.
MAX_UPLOAD_BYTES = 48_000_000
_UPLOADS = {"/api/runs", "/api/memory/documents", "/api/memory/document"}

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Guard:
    """ASGI middleware that refuses what it should, and adds the security headers to every response."""

    def __init__(self, app: ASGIApp, site: Site) -> None:
        self._app = app
        self._site = site

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        is_api, has_begun = scope["path"].startswith("/api/"), False

        async def send_guarded(message: Message) -> None:
            nonlocal has_begun
            if message["type"] == "http.response.start":
                has_begun, headers = True, MutableHeaders(scope=message)
                for name, value in {**HEADERS, "Cache-Control": "no-store" if is_api else "no-cache"}.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            await self._admit(Request(scope), is_api)
            await self._app(scope, _limited(Request(scope), receive), send_guarded)
        except Exception as error:
            if has_begun:
                raise
            await response_for(error)(scope, receive, send_guarded)
        return None

    async def _admit(self, request: Request, is_api: bool) -> None:
        path = request.scope["path"]
        if "\0" in path or b"%00" in request.scope["query_string"]:
            raise HTTPException(400, "The address holds a NUL character. Remove it.")
        # A probe may come under any name, and learns nothing.
        if path != "/api/health":
            self._check_host(request)
        if is_api:
            self._check_origin(request)
        if is_api and path not in PUBLIC:
            request.state.identity = await require_identity(self._site, request)

    def _check_host(self, request: Request) -> None:
        """Refuse unknown names, which another site could have pointed at this address."""
        public = self._site.public_url
        try:
            name = urlsplit(f"//{request.headers.get('host', '')}").hostname or ""
            if name != "localhost" and not (public and name == urlsplit(public).hostname):
                ipaddress.ip_address(name)
        except ValueError:
            message = "This server does not answer to that host name. Start it with --public-url."
            raise HTTPException(400, message) from None

    def _check_origin(self, request: Request) -> None:
        host, origin = request.headers.get("host"), request.headers.get("origin")
        is_ours = origin in (None, f"http://{host}", f"https://{host}", self._site.public_url)
        if not is_ours or request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise HTTPException(
                403, "Requests from another site are refused. Use the dashboard, or a program."
            )


async def require_identity(site: Site, request: Request) -> Identity:
    """Return who is asking, by a bearer token or else a browser's session."""
    if authorization := request.headers.get("authorization"):
        scheme, _, secret = authorization.partition(" ")
        found = await site.store.read(tokens.identify, secret.strip()) if scheme.lower() == "bearer" else None
        if found is None:
            raise HTTPException(401, "The token is unknown or revoked. Get one with `comitia token issue`.")
        return found
    session = request.cookies.get(site.cookie)
    found = await site.store.read(tokens.identify, session, is_session=True) if session else None
    if found is None:
        raise HTTPException(401, "Sign in, or send a token in the header 'Authorization: Bearer TOKEN'.")
    # Tabs share one session, so a page says whose name it shows.
    if unquote(request.headers.get("x-signed-in-as", "")) not in ("", found.name):
        raise HTTPException(401, f"This browser is now signed in as {found.name}, so nothing was done.")
    # Another site's form cannot set a header.
    if request.method not in ("GET", "HEAD") and "x-requested-with" not in request.headers:
        raise HTTPException(403, "A change made with a session needs the header X-Requested-With.")
    return found


def _limited(request: Request, receive: Receive) -> Receive:
    path = request.scope["path"]
    limit = MAX_UPLOAD_BYTES if path in _UPLOADS or path.startswith("/api/squads/") else MAX_BODY_BYTES
    too_large = HTTPException(413, f"The request is over {limit:,} bytes, the most here. Send less at once.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    received = 0

    async def receive_counted() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received > limit:
            raise too_large
        return message

    return receive_counted
