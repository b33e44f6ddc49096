"""Connections and transactions that behave alike on SQLite and PostgreSQL."""

from datetime import datetime
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine, create_engine, event, func, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError
from sqlalchemy.orm import ORMExecuteState, Session, with_loader_criteria

from d2po_core.errors import NotFoundError
from d2po_store.settings import Settings
from d2po_store.tables import Owned, Table, utc_now

Row = TypeVar("Row", bound=Table)
_LEDGER_LOCK = int.from_bytes(b"d2po")
_LONGEST_NAME = 255


def connect(url: str, *, foreign_keys: bool = True) -> Engine:
    address = make_url(url)
    if address.get_backend_name() not in ("sqlite", "postgresql", "postgres"):
        raise ArgumentError(f"{address.get_backend_name()} is not supported")
    if address.get_backend_name() != "sqlite":
        return create_engine(
            address.set(drivername="postgresql+psycopg"),
            pool_pre_ping=True,
            hide_parameters=True,
            # A process frozen inside a transaction must not hold the ledger for ever.
            connect_args={"connect_timeout": 5, "options": "-c idle_in_transaction_session_timeout=20s"},
        )
    engine = create_engine(address, hide_parameters=True, connect_args={"timeout": 30, "isolation_level": None})

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute(f"PRAGMA foreign_keys={int(foreign_keys)}")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # A transaction that reads first and takes the write lock later fails at once if another wrote in between.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")

    return engine


def lock_ledger(connection: Connection) -> None:
    """Make changes of status take turns, as SQLite's writers always do. They are rare and short."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(_LEDGER_LOCK)))


def database_time(session: Session) -> datetime:
    """Leases go by one clock, whatever the workers' own say."""
    if session.get_bind().dialect.name == "sqlite":
        return utc_now()
    now: datetime = session.execute(select(func.clock_timestamp())).scalar_one()
    return now


def insert_into(session: Session, table: type[Table]) -> Any:
    """An insert that takes `on_conflict_do_…`."""
    return (sqlite if session.get_bind().dialect.name == "sqlite" else postgresql).insert(table)


def project_of(session: Session) -> str:
    project: str = session.info["project"]
    return project


def settings_of(session: Session) -> Settings:
    settings: Settings = session.info["settings"]
    return settings


@event.listens_for(Session, "do_orm_execute")
def _keep_to_the_project(state: ORMExecuteState) -> None:
    if project := state.session.info.get("project"):
        own = with_loader_criteria(Owned, lambda table: table.project == project, include_aliases=True)
        state.statement = state.statement.options(own)


def get_row(session: Session, table: type[Row], key: str, what: str, *, lock: bool = False) -> Row:
    """Another project's row is as absent as one that never was."""
    if (row := session.get(table, storable(key), with_for_update={"key_share": True} if lock else None)) is None:
        raise NotFoundError(f"There is no {what} {key!r:.80}.")
    return row


def storable_name(name: str) -> str:
    return storable(name[:_LONGEST_NAME])


def storable(text: str) -> str:
    """PostgreSQL refuses NUL, and both databases refuse lone surrogates."""
    return text.replace("\0", "\N{REPLACEMENT CHARACTER}").encode(errors="replace").decode()
