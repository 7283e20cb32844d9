"""Lets a client prove to a worker that it has run the guards, so that no guard sees its own output.

A workflow's input is untrusted, so the proof is signed with a secret that only the store's users can read.
"""

import hmac
import secrets
from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, select

from comitia.protocol.payload import unordered_digest
from comitia.protocol.public import GuardVerdict, RunInput
from comitia.store.database import Store, insert_new
from comitia.store.tables import facts

_NAME = "seal key"
_GUARDED_FIELDS = {"task", "input", "input_file", "files", "context", "resume", "outputs", "outputs_file"}
_keys: WeakKeyDictionary[Store, bytes] = WeakKeyDictionary()


async def sealed(store: Store, verdict: GuardVerdict, subject: Any) -> GuardVerdict:
    """Sign that some JSON is as these guards left it."""
    if store not in _keys:
        _keys[store] = await store.write(_key)
    signed = unordered_digest(verdict.by, verdict.blocked, verdict.failure, subject)
    return verdict.model_copy(update={"seal": hmac.new(_keys[store], signed.encode(), "sha256").hexdigest()})


async def trusted(store: Store, verdict: GuardVerdict | None, subject: Any) -> GuardVerdict:
    """Return a client's verdict if its seal holds, and otherwise that of no guard."""
    if verdict and hmac.compare_digest(
        verdict.seal.encode(), (await sealed(store, verdict, subject)).seal.encode()
    ):
        return verdict
    return GuardVerdict()


def subject_of(request: RunInput) -> Any:
    """Return what the seal on a new run's request covers."""
    return request.model_dump(mode="json", include=_GUARDED_FIELDS)


def _key(db: Connection) -> bytes:
    insert_new(db, facts, {"name": _NAME, "value": secrets.token_hex(32)})
    return str(db.scalar(select(facts.c.value).where(facts.c.name == _NAME))).encode()
