"""Polling and reading metrics, beside MLflow on the same PostgreSQL: `python -m benchmarks.polling`.

One job in a hundred has 1,000 updates of ten figures. Needs wrk, and MLflow's command as `mlflow-server`.
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import psycopg

from tests.support import servers
from tests.support.deployments import API_KEY, Deployment
from tests.support.servers import wait_for
from tests.support.tiny import EXAMPLE_DATA, make_model

SIZES = (1000, 100_000)
FIGURES = (
    *("loss", "epoch", "reward_margin", "reward_accuracy", "grad_norm"),
    *("learning_rate", "pairs", "tokens", "seconds", "pairs_per_second"),
)
_WHOLE_NUMBERS = ("pairs", "tokens")
_NEW = "generate_series(%(start)s::int, %(stop)s::int) n"
_STEPS = f"(SELECT n FROM {_NEW} WHERE n %% 100 = 0) long, generate_series(1, 1000) step"
_ID = "lpad(n::text, 32, '0')"


def _copies(connection: psycopg.Connection, table: str, key: str, original: str, numbers: dict[str, int]) -> None:
    """Of a real job's or run's rows."""
    columns = [column.name for column in connection.execute(f"SELECT * FROM {table} LIMIT 0").description]
    values = (_ID if name == key else "NULL" if name == "idempotency_key" else f'original."{name}"' for name in columns)
    rows = f"SELECT {', '.join(values)} FROM {_NEW}, {table} original WHERE original.{key} = %(original)s"
    connection.execute(f"INSERT INTO {table} {rows}", numbers | {"original": original})


def fill(ours: str, theirs: str, job_id: str, run_id: str, start: int, stop: int) -> None:
    numbers = {"start": start, "stop": stop}
    figures = ", ".join(f"'{name}', {'step' if name in _WHOLE_NUMBERS else 'random()'}" for name in FIGURES)
    with psycopg.connect(ours, autocommit=True) as connection:
        connection.execute("SET session_replication_role = replica")  # spares the foreign-key checks
        _copies(connection, "jobs", "id", job_id, numbers)
        connection.execute(
            f"INSERT INTO metrics SELECT {_ID}, step, json_build_object({figures}) FROM {_STEPS}", numbers
        )
        connection.execute("VACUUM ANALYZE")
    with psycopg.connect(theirs, autocommit=True) as connection:
        connection.execute("SET session_replication_role = replica")
        for table in ("runs", "params", "tags", "latest_metrics"):
            _copies(connection, table, "run_uuid", run_id, numbers)
        connection.execute(
            "INSERT INTO metrics (run_uuid, key, value, timestamp, step, is_nan) "
            f"SELECT {_ID}, key, random(), step, step, false FROM {_STEPS}, unnest(%(keys)s::text[]) key "
            "ORDER BY 1, 2, 5",
            numbers | {"keys": list(FIGURES)},
        )
        connection.execute("VACUUM ANALYZE")


def load(url: str, path: str, jobs: int, stride: int, connections: int, seconds: int) -> dict[str, float]:
    """`path` has %032d for a random job's number, which is a multiple of `stride`."""
    drawn = f'("{path}"):format(math.random({jobs // stride}) * {stride})'
    script = f'request = function() return wrk.format("GET", {drawn}) end'
    with tempfile.NamedTemporaryFile("w") as file:
        print(script, file=file, flush=True)
        options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s", "--latency", "-s", file.name]
        report = subprocess.check_output(["wrk", *options, "-H", f"Authorization: Bearer {API_KEY}", url], text=True)
    assert "Non-2xx" not in report, report
    value, unit = re.search(r"50%\s+([\d.]+)(\w+)", report).groups()
    rate = float(re.search(r"Requests/sec:\s+([\d.]+)", report)[1])
    return {"per_second": rate, "median_ms": float(value) * {"us": 0.001, "ms": 1, "s": 1000}[unit]}


def start_delays(service: Deployment, spec: dict[str, Any]) -> list[float]:
    """From before the request until an idle worker has started the job's process."""
    delays = []
    for _ in range(10):
        time.sleep(1.3)
        started, job = time.monotonic(), service.client.submit(spec)
        wait_for(lambda job=job: service.runners(job.id), "its process")
        delays.append(round(time.monotonic() - started, 3))
        service.client.cancel(job.id)
    return delays


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=4)
    seconds = parser.parse_args().seconds
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres = stack.enter_context(
            servers.postgres("-c", "shared_buffers=4GB", "-c", "max_wal_size=8GB", "-c", "work_mem=1GB")
        )
        ours, theirs = postgres.new_database(), postgres.new_database()
        mlflow = stack.enter_context(servers.mlflow_server(theirs.replace("://", "+psycopg://"), folder))
        settings = {
            "D2PO_DATABASE_URL": ours,
            "D2PO_BROKER_URL": stack.enter_context(servers.redis_server()).url,
            "D2PO_STORAGE_URL": (folder / "objects").as_uri(),
            "D2PO_MODEL_ROOTS": str(folder),
            "D2PO_MLFLOW_URL": mlflow.url,
        }
        service = stack.enter_context(Deployment(folder, settings, embedded=False))
        service.client.set_project("default", requests_per_minute=None)
        spec = {"model": make_model(folder / "tiny").name, "dataset": service.client.upload(EXAMPLE_DATA).id}
        job = service.client.wait(service.client.submit(spec).id)
        wait_for(lambda: 'backlog{chore="mlflow"} 0' in service.client.prometheus(), "the export")
        with psycopg.connect(theirs) as connection:
            [[run_id]] = connection.execute("SELECT run_uuid FROM runs")
        requests = {
            ("status", "d2po"): (service.url, "/jobs/%032d", 1),
            ("status", "mlflow"): (mlflow.url, "/api/2.0/mlflow/runs/get?run_id=%032d", 1),
            ("metrics", "d2po, all ten"): (service.url, "/jobs/%032d/metrics?limit=1000", 100),
            ("metrics", "mlflow, one"): (
                mlflow.url,
                "/api/2.0/mlflow/metrics/get-history?metric_key=loss&run_id=%032d",
                100,
            ),
            ("list", "d2po"): (service.url, "/jobs?limit=20&status=succeeded", 1),
        }
        for before, jobs in zip((0, *SIZES), SIZES, strict=False):
            fill(ours, theirs, job.id, run_id, before + 1, jobs)
            rates = defaultdict(list)
            for _, (name, (url, path, stride)) in product(range(3), requests.items()):
                rates[name].append(load(url, path, jobs, stride, 4, seconds)["per_second"])
            for name, (url, path, stride) in requests.items():
                alone = load(url, path, jobs, stride, 1, 2)["median_ms"]
                print(
                    json.dumps({"jobs": jobs, "request": name, "per_second": median(rates[name]), "ms": alone}),
                    flush=True,
                )
            print(json.dumps({"jobs": jobs, "start_seconds": start_delays(service, spec)}), flush=True)


if __name__ == "__main__":
    main()
