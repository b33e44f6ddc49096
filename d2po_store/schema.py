"""Brings a database to the current schema, and tells whether it is there."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Engine

from d2po_store.database import connect, lock_ledger

# By location, since a user's own `migrations` folder could come first on the import path.
_SCRIPTS = Path(__file__).parent.parent / "migrations"


def migrate(url: str, revision: str = "head") -> None:
    config = Config()
    config.set_main_option("script_location", str(_SCRIPTS).replace("%", "%%"))
    # With foreign keys on, SQLite's way of altering a table deletes the rows that refer to it.
    engine = connect(url, foreign_keys=False)
    with engine.execution_options(writes=True).begin() as connection:
        lock_ledger(connection)
        config.attributes["connection"] = connection
        command.upgrade(config, revision)
    engine.dispose()


def is_current(engine: Engine) -> bool:
    with engine.connect() as connection:
        return (
            MigrationContext.configure(connection).get_current_revision()
            == ScriptDirectory(_SCRIPTS).get_current_head()
        )
