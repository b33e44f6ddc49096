import pytest

from d2po_store import schema
from d2po_store.settings import Settings
from d2po_store.store import Store


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    embedded = request.param == "sqlite"
    url = f"sqlite:///{tmp_path}/d2po.db" if embedded else request.getfixturevalue("postgres").new_database()
    schema.migrate(url)
    store = Store(Settings(database_url=url, broker_url="memory://", storage_url=(tmp_path / "objects").as_uri()))
    yield store.within("default")
    store.engine.dispose()
