from fastapi.testclient import TestClient
from sqlalchemy import create_engine

from api.app import create_app
from d2po_store import schema
from d2po_store.settings import Settings
from d2po_store.store import Store


def test_a_request_that_finds_every_connection_taken_is_told_to_try_again(tmp_path):
    schema.migrate(url := f"sqlite:///{tmp_path}/d2po.db")
    store = Store(Settings(database_url=url, broker_url="memory://", storage_url=tmp_path.as_uri()))
    store.engine = create_engine(url, pool_size=1, max_overflow=0, pool_timeout=0.01)
    http = TestClient(create_app(store, "key"), headers={"Authorization": "Bearer key"})
    with store.engine.connect():
        at_the_key_check = http.get("/jobs")
    assert http.get("/jobs").status_code == 200
    with store.engine.connect():
        at_the_route = http.get("/jobs")
    for refusal in (at_the_key_check, at_the_route):
        assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "1")
