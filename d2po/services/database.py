"""Opens the store that the environment names, and explains what is wrong with it."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError
from pydantic_settings import SettingsError
from sqlalchemy.exc import ArgumentError, OperationalError

from d2po.failures import CommandError, ExitCode
from d2po_store import schema
from d2po_store.seats import live_workers
from d2po_store.settings import Settings
from d2po_store.store import Store


@contextmanager
def _explaining_the_database() -> Iterator[None]:
    try:
        yield
    except ArgumentError:
        raise CommandError("D2PO_DATABASE_URL must be postgresql://… or sqlite:///…") from None
    except OperationalError as error:
        raise CommandError(f"The database does not answer: {error.orig}", ExitCode.UNREACHABLE) from None


def open_store() -> Store:
    try:
        settings = Settings()
    except ValidationError as error:  # without the values, which may be secrets
        faults = [f"D2PO_{'__'.join(map(str, each['loc'])).upper()}: {each['msg']}" for each in error.errors()]
        raise CommandError(f"Check the environment. {'; '.join(faults)}.") from None
    except SettingsError as error:
        raise CommandError(f"Check the environment: {error}.") from None
    return Store(settings)


@_explaining_the_database()
def migrate() -> None:
    if not (url := os.environ.get("D2PO_DATABASE_URL")):
        raise CommandError("Set D2PO_DATABASE_URL.")
    schema.migrate(url)


@_explaining_the_database()
def migrated_store() -> Store:
    store = open_store()
    if not schema.is_current(store.engine):
        raise CommandError("The database is not at this version's schema. Run `d2po migrate`.")
    return store


@_explaining_the_database()
def check_worker() -> None:
    with open_store().read() as session:
        hosts = {worker.id.rpartition("-")[0] for worker in session.scalars(live_workers(session))}
    if socket.gethostname() not in hosts:
        raise CommandError("No worker on this host has reported within its lease.", ExitCode.FAILED)
