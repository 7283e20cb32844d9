"""The one shape of every error."""

import logging
from collections.abc import Mapping

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from sqlalchemy.exc import InterfaceError, OperationalError
from starlette.exceptions import HTTPException

from comitia.errors import ComitiaError, InputError, MissingExtraError, NotFoundError, UnavailableError
from comitia.protocol.failures import RefusedError
from comitia.protocol.payload import repaired
from comitia.squad.declared import MismatchError

log = logging.getLogger("comitia")

CODES = {
    400: "bad_request",
    401: "not_signed_in",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    409: "refused",
    413: "too_large",
    422: "invalid",
    500: "internal",
    501: "not_installed",
    503: "unavailable",
}
# Subclasses come first.
_STATUSES = {
    NotFoundError: 404,
    MissingExtraError: 501,
    InputError: 422,
    RefusedError: 409,
    UnavailableError: 503,
}
_STOCK_MESSAGES = {
    "Not Found": "There is nothing at this address. The API is described at /openapi.json.",
    "Method Not Allowed": "This address does not take that method. See /openapi.json.",
    "There was an error parsing the body": "The body cannot be read as JSON. Send UTF-8, less deeply nested.",
}


class FieldProblem(BaseModel):
    """A mistake in a run's input or context, with the keys and the indexes from 0 that lead to it."""

    location: list[str | int]
    message: str


class ProblemDetails(BaseModel):
    """`code` is for programs; `message` names the cause and the remedy."""

    code: str
    message: str
    problems: list[FieldProblem] = []


class ErrorBody(BaseModel):
    """The body of every response with a status of 400 or more."""

    error: ProblemDetails


def problem(status: int, message: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    """Make an error response."""
    error = {"code": CODES.get(status, "error"), "message": repaired(message)[:4000]}
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return JSONResponse({"error": error}, status, {**challenge, **(headers or {})})


def response_for(error: Exception) -> JSONResponse:
    """Answer any exception. What was not raised on purpose is logged, and never shown."""
    if isinstance(error, HTTPException):
        return problem(error.status_code, _STOCK_MESSAGES.get(error.detail, error.detail), error.headers)
    if isinstance(error, RequestValidationError):
        return problem(422, " ".join(map(_sentence, error.errors()[:5])))
    if isinstance(error, MismatchError):
        problems = [{"location": each.location, "message": each.message} for each in error.problems]
        details = {"code": CODES[422], "message": str(error), "problems": problems}
        return JSONResponse({"error": repaired(details)}, 422)
    if isinstance(error, ComitiaError):
        return problem(next((s for kind, s in _STATUSES.items() if isinstance(error, kind)), 409), str(error))
    log.error("A request failed", exc_info=error)
    if isinstance(error, OperationalError | InterfaceError):
        return problem(503, "The store cannot be reached. Try again, or check the database.")
    return problem(500, "The server failed unexpectedly. Its log says where.")


def _sentence(error: Mapping[str, object]) -> str:
    if error["type"] == "json_invalid":
        return "The body is not valid JSON."
    location = error["loc"] if isinstance(error["loc"], tuple) else ()
    where = ".".join(str(part)[:60] for part in location[1:] or location)
    return f"{where}: {str(error['msg']).removeprefix('Value error, ').rstrip('.')}."


def handle_errors(app: FastAPI) -> None:
    """Replace FastAPI's own error responses. The guard answers for every other exception."""

    async def answer(_: Request, error: Exception) -> JSONResponse:
        return response_for(error)

    app.add_exception_handler(HTTPException, answer)
    app.add_exception_handler(RequestValidationError, answer)
