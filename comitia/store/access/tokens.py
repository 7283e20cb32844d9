"""Named tokens, and the sign-in links and browser sessions made from them. Only hashes are stored."""

import re
import secrets
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Any, Literal, get_args

from sqlalchemy import Connection, delete, select

from comitia.errors import InputError, NotFoundError, did_you_mean
from comitia.protocol.payload import Payload
from comitia.store.records.recording import indexed_text
from comitia.store.tables.web_tables import passes, tokens

Role = Literal["viewer", "approver", "operator"]
# Each may do all that those before it may.
ROLES: tuple[Role, ...] = get_args(Role)

PassKind = Literal["link", "session"]
LIFETIMES: dict[PassKind, timedelta] = {"link": timedelta(hours=1), "session": timedelta(days=14)}

_NAME = re.compile(r"\w([\w .@+'-]{0,98}\w)?")


class Identity(Payload):
    """Whom a token stands for.

    Attributes:
        context: Pinned values. The holder sees only runs that have them all.
        namespaces: The memory that the holder may use. With none, a pinned token has no memory, and any
            other has all of it.
    """

    name: str
    role: Role
    context: dict[str, Any]
    namespaces: list[str]
    created_at: datetime

    def acts_as(self, role: Role) -> bool:
        """Tell whether the holder may do what a role may."""
        return ROLES.index(self.role) >= ROLES.index(role)

    def sees(self, context: Mapping[str, Any]) -> bool:
        """Tell whether the holder may see a run with this context."""
        return all(
            name in context and indexed_text(context[name]) == indexed_text(value)
            for name, value in self.context.items()
        )

    def may_use(self, namespace: str) -> bool:
        """Tell whether the holder may use a namespace of memory."""
        return namespace in self.namespaces or not (self.context or self.namespaces)


def _hashed(secret: str) -> str:
    # A secret is 256 random bits, so a slow hash would add nothing.
    return sha256(secret.encode(errors="replace")).hexdigest()


def issue(
    db: Connection,
    name: str,
    role: str,
    context: Mapping[str, Any] | None = None,
    namespaces: Sequence[str] = (),
) -> str:
    """Make a token and return its secret, which cannot be read again."""
    if not _NAME.fullmatch(name):
        raise InputError("A token's name has 1 to 100 letters, digits or inner ' .@+-', such as 'ana'.")
    if name == "timeout":
        raise InputError("'timeout' signs the approvals that nobody decided. Choose another name.")
    if role not in ROLES:
        raise InputError(f"There is no role '{role}'. {did_you_mean(role, ROLES)}")
    if named(db, name):
        raise InputError(f"There is already a token for '{name}'. Revoke it first, or choose another name.")
    secret = f"comitia_{secrets.token_urlsafe(32)}"
    scope = {"role": role, "context": dict(context or {}), "namespaces": list(namespaces)}
    db.execute(
        tokens.insert(), {"name": name, "hash": _hashed(secret), "created_at": datetime.now(UTC), **scope}
    )
    return secret


def named(db: Connection, name: str) -> Identity | None:
    """Return the identity with this name."""
    row = db.execute(select(tokens).where(tokens.c.name == name)).first()
    return Identity.model_validate(row._asdict()) if row else None


def everyone(db: Connection) -> list[Identity]:
    """Return every token's identity."""
    return [Identity.model_validate(row._asdict()) for row in db.execute(select(tokens).order_by("name"))]


def _hash_of(db: Connection, name: str) -> str:
    found: str | None = db.scalar(select(tokens.c.hash).where(tokens.c.name == name))
    if found is None:
        known = db.scalars(select(tokens.c.name))
        raise NotFoundError(f"There is no token for '{name}'. {did_you_mean(name, known)}")
    return found


def revoke(db: Connection, name: str) -> None:
    """End a token, with its links and sessions."""
    db.execute(delete(passes).where(passes.c.token_hash == _hash_of(db, name)))
    db.execute(delete(tokens).where(tokens.c.name == name))


def _new_pass(db: Connection, kind: PassKind, token_hash: str) -> str:
    now, secret = datetime.now(UTC), secrets.token_urlsafe(32)
    db.execute(delete(passes).where(passes.c.expires_at < now))
    row = {"hash": _hashed(secret), "kind": kind, "token_hash": token_hash}
    db.execute(passes.insert(), {**row, "expires_at": now + LIFETIMES[kind]})
    return secret


def new_link(db: Connection, name: str) -> str:
    """Return a secret that signs a token's holder in once."""
    return _new_pass(db, "link", _hash_of(db, name))


def own_link(db: Connection, name: str) -> str:
    """Return a link for whoever runs the server, making them an operator if they have no token."""
    if named(db, name) is None:
        issue(db, name, "operator")
    return new_link(db, name)


def _is_valid_pass(kind: PassKind, secret: str) -> Any:
    return (
        (passes.c.hash == _hashed(secret))
        & (passes.c.kind == kind)
        & (passes.c.expires_at > datetime.now(UTC))
    )


def sign_in(db: Connection, secret: str) -> str | None:
    """Trade a token, or an unused link, for a session's secret."""
    token_hash = db.scalar(select(tokens.c.hash).where(tokens.c.hash == _hashed(secret))) or db.scalar(
        delete(passes).where(_is_valid_pass("link", secret)).returning(passes.c.token_hash)
    )
    return _new_pass(db, "session", token_hash) if token_hash else None


def sign_out(db: Connection, session: str) -> None:
    """End a session."""
    db.execute(delete(passes).where(_is_valid_pass("session", session)))


def identify(db: Connection, secret: str, *, is_session: bool = False) -> Identity | None:
    """Return whom a token's or a session's secret stands for."""
    behind_session = select(passes.c.token_hash).where(_is_valid_pass("session", secret)).scalar_subquery()
    query = select(tokens).where(tokens.c.hash == (behind_session if is_session else _hashed(secret)))
    row = db.execute(query).first()
    return Identity.model_validate(row._asdict()) if row else None
