"""Keeps a reply or a result on which a guard failed, so that a resume need not pay or act again.

Nobody knows what the guard would have removed, so it is encrypted, with a key that is not in the store.
"""

import asyncio
import base64
import hashlib
import json
import os
import secrets
from typing import TYPE_CHECKING, Any

from filelock import FileLock
from sqlalchemy import Connection

from comitia.activities.services import Services, log
from comitia.errors import InputError
from comitia.protocol import keys
from comitia.protocol.records import RunRef
from comitia.settings import Settings
from comitia.stack import prepare_home
from comitia.store import content

if TYPE_CHECKING:
    from cryptography.fernet import Fernet


async def keep(services: Services, run: RunRef, name: str, data: Any) -> None:
    """Keep JSON under the id of its call. Failing to must not lose the record that the call was made."""
    try:
        token = await asyncio.to_thread(lambda: _cipher(services.settings).encrypt(json.dumps(data).encode()))
    except (OSError, InputError) as error:
        log.warning("What a guard failed on cannot be kept: %s Set COMITIA_GUARD_KEY.", error)
        return

    def replace(db: Connection) -> None:
        release(db, run, name)
        content.put_blob(db, run, keys.quarantined(name), token.decode())

    await services.write_patiently(replace)


async def recover(services: Services, run: RunRef, name: str) -> Any:
    """Return what was kept, or None if nothing was or this worker has another key."""
    from cryptography.fernet import InvalidToken

    token = await services.store.read(content.find_blob, run.lineage, keys.quarantined(name))
    try:
        return token and await asyncio.to_thread(
            lambda: json.loads(_cipher(services.settings).decrypt(token))
        )
    except (InvalidToken, OSError, InputError):
        log.warning("What a guard failed on was encrypted elsewhere. Give all workers one COMITIA_GUARD_KEY.")
        return None


def release(db: Connection, run: RunRef, name: str) -> None:
    """Delete what was kept, once the guards have ruled on it."""
    content.delete_blob(db, run.lineage, keys.quarantined(name))


def _cipher(settings: Settings) -> "Fernet":
    from cryptography.fernet import Fernet

    secret = settings.guard_key.get_secret_value() if settings.guard_key else _key_of_home(settings)
    return Fernet(base64.urlsafe_b64encode(hashlib.sha256(secret.encode()).digest()))


def _key_of_home(settings: Settings) -> str:
    prepare_home(settings.home)
    path = settings.home / "guard.key"
    with FileLock(f"{path}.lock"):
        if not (path.exists() and path.stat().st_size):
            with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(secrets.token_hex(32))
        return path.read_text()
