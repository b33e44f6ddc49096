"""A data folder that commit 7750932 wrote under the first schema, with its own answers in `expected.json`."""

import json
import tarfile
from pathlib import Path

import pytest
import torch
from sqlalchemy import MetaData, create_engine, select

from d2po_core.checksums import checksum
from d2po_store import schema
from d2po_store.database import connect
from tests.support.deployments import Deployment
from tests.support.plain import load_plain
from tests.support.servers import wait_for

STORED = Path(__file__).parents[1] / "data" / "first-schema.tar.xz"


def copy_to_postgres(sqlite_file, url):
    schema.migrate(url, "0001")
    source, target, tables = create_engine(f"sqlite:///{sqlite_file}"), connect(url), MetaData()
    tables.reflect(source)
    with source.connect() as old, target.begin() as new:
        new.exec_driver_sql("SET LOCAL timezone = 'UTC'")
        for table in (each for each in tables.sorted_tables if each.name != "alembic_version"):
            for row in old.execute(select(table)).mappings():
                new.execute(table.insert().values({name: value for name, value in row.items() if value is not None}))
        for name in ("events", "logs"):
            new.exec_driver_sql(f"SELECT setval('{name}_id_seq', (SELECT max(id) FROM {name}))")
    target.dispose()


def holds(new, old):
    """Later versions may add fields."""
    if isinstance(old, dict):
        return all(name in new and holds(new[name], value) for name, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


@pytest.mark.parametrize("embedded", [True, False])
def test_all_that_the_first_schema_stored_opens_and_its_unfinished_job_goes_on(request, tmp_path, embedded):
    with tarfile.open(STORED) as archive:
        archive.extractall(data := tmp_path / "data", filter="data")
    expected, settings = json.loads((data / "expected.json").read_text()), {"OMP_NUM_THREADS": "1"}
    stored = {path: checksum(path) for path in data.glob("objects/**/*") if path.is_file()}
    if not embedded:
        copy_to_postgres(data / "d2po.db", url := request.getfixturevalue("postgres").new_database())
        settings |= {
            "D2PO_DATABASE_URL": url,
            "D2PO_BROKER_URL": "memory://",
            "D2PO_STORAGE_URL": (data / "objects").as_uri(),
        }
    with Deployment(tmp_path, settings, embedded=embedded) as service:
        client, trained = service.client, expected["trained"]
        for path, answer in expected["answers"].items():
            assert holds(service.http.get(path).json(), answer), path
        [evaluation] = trained["result"].pop("evaluations")
        assert holds(service.http.get(f"/jobs/{trained['id']}").json(), trained)
        assert client.submit(trained["spec"], idempotency_key="first").id == trained["id"]
        assert f"win_rate {evaluation['win_rate']:.2f}" in service.command("status", trained["id"]).stdout
        rows = [(row.answer, row.baseline, row.verdicts[1].reply) for row in client.verdicts(evaluation["id"])]
        assert rows == [
            (row["trained"], row["base"], row["trained_first"]["reason"]) for row in expected["comparisons"]
        ]
        assert client.next_to_review(evaluation["id"]).total == len(rows)
        assert load_plain(client.download(trained["id"], tmp_path / "model"), torch.float32).config.hidden_size == 8

        resumed = client.wait(expected["interrupted"], timeout=120)
        assert (resumed.status, resumed.attempt, resumed.result["reference_pairs_computed"]) == ("succeeded", 2, 0)
        assert [step.loss for step in client.metrics(resumed.id)] == pytest.approx(expected["losses"], abs=1e-4)
        wait_for(lambda: client.job(trained["id"]).stored_bytes, "its objects to be measured")
    assert {path: checksum(path) for path in stored} == stored
