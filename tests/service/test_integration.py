"""What a platform's programs rely on."""

import json
import re
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
import pytest
import standardwebhooks
from prometheus_client.parser import text_string_to_metric_families

from d2po import ApiError
from tests.support import servers
from tests.support.receiver import receiver
from tests.support.servers import wait_for
from tests.support.tiny import EXAMPLE_DATA, example_rows, write_rows

NOWHERE = {"resources": {"pool": "nowhere"}}
STEP = Path(__file__).parents[2] / "examples" / "pipeline_step.py"


def gauges(service):
    families = text_string_to_metric_families(service.client.prometheus())
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_concurrent_retries_give_one_dataset(service, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        [first] = set(pool.map(lambda _: service.client.upload(EXAMPLE_DATA, idempotency_key="once").id, range(4)))
    assert service.command("upload", EXAMPLE_DATA, "--idempotency-key", "once").stdout.startswith(first)
    with pytest.raises(ApiError, match="another dataset"):
        service.client.upload(write_rows(tmp_path / "rows", example_rows(2)), idempotency_key="once")


def test_jobs_are_found_by_their_labels_and_polled_by_their_etags(service, spec_for):
    client, odd = service.client, "50% = 'a' & b"
    red, blue = (
        client.submit(spec_for(service) | NOWHERE | {"labels": {"team": t, "x": odd}}) for t in ("red", "blue")
    )

    def found(**filters):
        return [job.id for job in client.jobs(**filters)]

    assert (found(labels={"x": odd}), found(labels={"x": odd, "team": "red"})) == ([blue.id, red.id], [red.id])
    assert found(created_after=red.created_at, dataset=service.dataset, status=["queued", "paused"]) == [blue.id]
    assert found(model="another/model") == []
    wait_for(lambda: client.job(red.id).waiting_for, "its reason to wait")
    known = {"If-None-Match": service.http.get(f"/jobs/{red.id}").headers["ETag"]}
    unchanged = service.http.get(f"/jobs/{red.id}", headers=known)
    assert (unchanged.status_code, unchanged.content) == (304, b"")
    assert service.command("amend", red.id, "--label", "team=green", "--priority", "3").returncode == 0
    assert service.http.get(f"/jobs/{red.id}", headers=known).json()["priority"] == 3
    assert (found(labels={"team": "red"}), found(labels={"team": "green", "x": odd})) == ([], [red.id])


def test_a_webhook_is_signed_retried_and_logged_and_never_follows_a_redirect(service, spec_for):
    client = service.client
    with receiver() as hooks:
        with pytest.raises(ApiError, match="Only the operator"):
            service.team("tenant").add_webhook(hooks.url)
        target, hooks.answers = client.add_webhook(f"{hooks.url}/in?code=hidden", ["job.cancelled"]), [307, 200, 410]
        job = client.cancel(client.submit(spec_for(service) | NOWHERE).id)
        [delivery] = wait_for(lambda: [each for each in client.deliveries(target.id) if each.status != "pending"], "it")
        assert (delivery.status, [each.status_code for each in delivery.attempts]) == ("delivered", [307, 200])
        assert (delivery.attempts[1].at - delivery.attempts[0].at).total_seconds() >= 2
        for path, headers, body in hooks.received:
            payload = standardwebhooks.Webhook(target.secret).verify(body, headers)
            assert (path, headers["webhook-id"]) == ("/in?code=hidden", delivery.id)
            assert (payload["type"], payload["data"]["id"]) == ("job.cancelled", job.id)
        client.retry_delivery(target.id, delivery.id)
        [gone] = wait_for(lambda: [each for each in client.webhooks() if not each.is_active], "410 to end it")
        assert gone.url == f"{hooks.url}/in"
        client.delete_webhook(target.id)


def test_a_pipeline_step_reattaches_after_a_kill_and_cancels_when_it_is_aborted(service, spec_for, tmp_path):
    def step(run, **changes):
        (tmp_path / run).write_text(json.dumps(spec_for(service, max_steps=2) | changes))
        command = [sys.executable, STEP, run, EXAMPLE_DATA, tmp_path / run]
        return subprocess.Popen(command, env=service.environment, cwd=tmp_path, stdout=subprocess.PIPE, text=True)

    def job_of(run):
        [job] = wait_for(lambda: list(service.client.jobs(labels={"run": run})), "its job")
        return job

    with step("first") as killed:
        job_of("first")
        killed.kill()
    with step("first") as again, step("second", **NOWHERE) as aborted:
        job_of("second")
        aborted.terminate()
        assert again.communicate()[0].strip() == job_of("first").model_uri
    assert (again.returncode, aborted.returncode, job_of("second").status) == (0, 1, "cancelled")


def test_a_model_or_file_that_cannot_be_fetched_fails_the_job_before_it_has_a_device(service, spec_for):
    client, on_gpus = service.client, spec_for(service) | {"resources": {"gpus": 8}}
    gated = client.wait(client.submit(on_gpus | {"reference_model": "org/gated"}).id, timeout=60)
    assert (gated.attempt, gated.error.code, gated.error.field) == (0, "model_not_found", "reference_model")
    assert "HF_TOKEN" in gated.error.message
    benchmark = {"benchmark": "mt_bench", "judge": {"server": "likes-short"}}
    lacking = client.wait(client.submit(spec_for(service) | {"evaluations": [benchmark]}).id, timeout=60)
    assert (lacking.attempt, lacking.error.code) == (0, "missing_asset")


def test_the_embedded_service_takes_and_runs_a_job_while_its_broker_is_locked(deploy, spec_for):
    with ExitStack() as stack:
        service = deploy("embedded", stack)
        stack.enter_context(closing(sqlite3.connect(service.folder / "data" / "broker.db"))).execute("BEGIN EXCLUSIVE")
        answer = service.http.post("/jobs", json=spec_for(service, max_steps=1), timeout=3)
        assert service.client.wait(answer.json()["id"], timeout=120).status == "succeeded"


def test_the_description_page_loads_nothing_from_another_host(service):
    with httpx.Client(base_url=service.url) as stranger:
        loaded = re.findall(r'(?:src|href)="(.*?)"', stranger.get("/docs").text)
        assert len(loaded) == 3
        assert all(each.startswith("/docs/") and stranger.get(each).is_success for each in loaded)


def test_a_cluster_scales_from_zero_by_the_queues_metric_and_workers_that_run_one_job(deploy, spec_for):
    with ExitStack() as stack:
        service = deploy("production", stack)
        client = service.client
        first, second = (client.submit(spec_for(service, max_steps=2)) for _ in range(2))
        client.submit(spec_for(service) | {"resources": {"gpus": 4, "nodes": 2, "pool": "large"}})
        wait_for(
            lambda: [each for worker in client.workers() for each in worker.running if each.job_id == first.id], "it"
        )
        service.kill(service.worker)
        wait_for(lambda: gauges(service)["d2po_queued_gpus", "default"] == 2, "the API to take the job back", 30)
        assert (gauges(service)["d2po_queued_gpus", "large"], gauges(service)["d2po_workers", "default"]) == (8, 0)
        assert gauges(service)["d2po_http_request_seconds_count", "POST", "/jobs", "201"] == 3
        assert service.command("worker", "--once").returncode == 0
        assert [client.job(job.id).status for job in (first, second)] == ["succeeded", "queued"]
        assert service.command("worker", "--once", "--wait", "0", D2PO_POOL="idle").returncode == 0


def test_mlflow_gets_each_step_once_although_it_was_down_while_the_job_ran(deploy, spec_for, postgres, tmp_path):
    mlflow = servers.mlflow_server(postgres.new_database().replace("://", "+psycopg://"), tmp_path)
    with ExitStack() as stack:
        service = deploy("embedded", stack, D2PO_MLFLOW_URL=mlflow.url)
        spec = spec_for(service, max_steps=520, batch_size=1, learning_rate=1e-5) | {"labels": {"team": "a"}}
        job = service.client.wait(service.client.submit(spec).id, timeout=300)
        assert (job.status, job.attempt) == ("succeeded", 1)
        api = stack.enter_context(httpx.Client(base_url=f"{stack.enter_context(mlflow).url}/api/2.0/mlflow"))
        wait_for(lambda: gauges(service)["d2po_backlog", "mlflow"] == 0, "the export")
        experiment = api.get("/experiments/get-by-name", params={"experiment_name": "d2po/default"}).json()[
            "experiment"
        ]
        [run] = api.post("/runs/search", json={"experiment_ids": [experiment["experiment_id"]]}).json()["runs"]
        data = {part: {each["key"]: each["value"] for each in items} for part, items in run["data"].items()}
        history = api.get("/metrics/get-history", params={"run_id": run["info"]["run_id"], "metric_key": "loss"}).json()
        losses = [(step.step, step.loss) for step in service.client.metrics(job.id)]
    assert sorted((each["step"], each["value"]) for each in history["metrics"]) == losses
    assert (run["info"]["status"], data["params"]["objective.gamma"]) == ("FINISHED", "0.98")
    assert (data["tags"]["d2po.model_uri"], data["tags"]["label.team"]) == (job.model_uri, "a")
    assert data["metrics"]["result.held_out.after.accuracy"] == job.result["held_out"]["after"]["accuracy"]
