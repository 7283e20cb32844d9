"""Alembic's entry point. The version table has its own name, as the database may be an application's too."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table="comitia_version")
context.run_migrations()
