"""Connections and transactions that behave alike on SQLite and PostgreSQL."""

from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Engine, create_engine, event, func, make_url, select
from sqlalchemy.exc import ArgumentError
from sqlalchemy.orm import Session

from d2po_store.tables import utc_now

_LEDGER_LOCK = int.from_bytes(b"d2po")


def connect(url: str, *, foreign_keys: bool = True) -> Engine:
    address = make_url(url)
    if address.get_backend_name() not in ("sqlite", "postgresql", "postgres"):
        raise ArgumentError(f"{address.get_backend_name()} is not supported")
    if address.get_backend_name() != "sqlite":
        return create_engine(
            address.set(drivername="postgresql+psycopg"),
            pool_pre_ping=True,
            # A process frozen inside a transaction must not hold the ledger for ever.
            connect_args={"connect_timeout": 5, "options": "-c idle_in_transaction_session_timeout=20s"},
        )
    engine = create_engine(address, connect_args={"timeout": 30, "isolation_level": None})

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


def storable(text: str) -> str:
    """PostgreSQL refuses NUL, and both databases refuse lone surrogates."""
    return text.replace("\0", "\N{REPLACEMENT CHARACTER}").encode(errors="replace").decode()
