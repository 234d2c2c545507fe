"""Autogenerate a migration from the ORM models: `python -m retina_migrations 0003 "Add visits."`."""

import sys
import tempfile

from alembic import command

from retina_screening.db.database import Database, create_alembic_config

if __name__ == "__main__":
    revision, message = sys.argv[1:]
    with tempfile.TemporaryDirectory() as directory:
        database = Database(f"sqlite:///{directory}/draft.sqlite")
        database.migrate()
        with database.engine.connect() as connection:
            command.revision(create_alembic_config(connection), message, autogenerate=True, rev_id=revision)
