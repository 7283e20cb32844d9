"""Brings a database up to date."""

import threading
from pathlib import Path

from sqlalchemy import Connection, inspect, text

from comitia.errors import InputError

HEAD = "0010"
MIGRATIONS = Path(__file__).parent / "migrations"
_MIGRATION_LOCK = 0x636F6D69
# Alembic keeps the connection that it migrates in a global, which two stores would otherwise share.
_ALEMBIC_LOCK = threading.Lock()


def is_current(db: Connection) -> bool:
    """Tell whether the database needs no migration, without the cost of importing Alembic."""
    if not inspect(db).has_table("comitia_version"):
        return False
    version = db.scalar(text("SELECT version_num FROM comitia_version"))
    if version is not None and version > HEAD:
        raise InputError(f"The store has format {version}, and this Comitia knows {HEAD}. Upgrade Comitia.")
    return bool(version == HEAD)


def migrate(db: Connection) -> None:
    """Apply the missing migrations in the caller's write transaction, one process at a time."""
    from alembic import command
    from alembic.config import Config

    if db.dialect.name == "postgresql":
        db.execute(text("SELECT pg_advisory_xact_lock(:id)"), {"id": _MIGRATION_LOCK})
    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    with _ALEMBIC_LOCK:
        command.upgrade(config, "head")
