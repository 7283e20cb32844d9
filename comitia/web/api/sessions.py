"""Health, and signing in and out."""

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import BaseModel, Field

from comitia.store.access import tokens
from comitia.store.access.tokens import Identity
from comitia.web.api.access import Here, Viewer
from comitia.web.api.bodies import Body

router = APIRouter(tags=["Access"])


class Health(BaseModel):
    """The server is up, and its store answers."""

    status: str = "ok"


class SignIn(Body):
    """A token, or the code in a sign-in link."""

    token: str = Field(max_length=500)


@router.get("/health")
async def health(site: Here) -> Health:
    """Answer if the store does."""
    await site.store.ping()
    return Health()


@router.post("/sign-in")
async def sign_in(site: Here, body: SignIn, request: Request, response: Response) -> Identity:
    """Begin a browser's session. Programs send their token with each request instead."""
    session = await site.store.write(tokens.sign_in, body.token.strip())
    identity = await site.store.read(tokens.identify, session, is_session=True) if session else None
    if session is None or identity is None:
        raise HTTPException(401, "That token or link is not valid. A link works once, within an hour.")
    response.set_cookie(
        site.cookie,
        session,
        max_age=int(tokens.LIFETIMES["session"].total_seconds()),
        path="/api",
        httponly=True,
        samesite="strict",
        secure=request.headers.get("origin", "").startswith("https:"),
    )
    return identity


@router.post("/sign-out", status_code=204)
async def sign_out(site: Here, _: Viewer, request: Request, response: Response) -> None:
    """End the browser's session."""
    await site.store.write(tokens.sign_out, request.cookies.get(site.cookie, ""))
    response.delete_cookie(site.cookie, path="/api")


@router.get("/me")
async def me(caller: Viewer) -> Identity:
    """Say who is signed in."""
    return caller
