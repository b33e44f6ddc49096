import json
import re
import subprocess
from pathlib import Path

import pytest
from sqlalchemy import update

from d2po import Client, live
from d2po.display import printable
from d2po_store import ledger
from d2po_store.tables import JobRow, MetricsRow
from tests.support.deployments import D2PO, clean_environment
from tests.support.servers import free_port
from tests.support.tiny import EXAMPLE_DATA, example_rows, write_rows

embedded = pytest.mark.parametrize("service", ["embedded"], indirect=True)


def result_of(service, *arguments, exit_code=0):
    finished = service.command(*arguments, "--json")
    assert finished.returncode == exit_code, finished.stderr
    return json.loads(finished.stdout)


@embedded
def test_upload_submit_watch_list_and_download(service, tiny):
    dataset = result_of(service, "upload", EXAMPLE_DATA)
    spec = service.folder / "spec.yaml"
    spec.write_bytes(f"\ufeffmodel: {tiny.name}\r\ntraining:\r\n  learning_rate: 3e-3\r\n  max_steps: 3\r\n".encode())
    job = result_of(service, "submit", spec, "--dataset", dataset["id"])
    assert job["spec"]["training"]["learning_rate"] == 0.003
    watched = service.command("watch", job["id"], TTY_COMPATIBLE="1", TERM="xterm")
    assert (watched.returncode, "━" in watched.stderr, "Held-out preference accuracy" in watched.stdout) == (
        0,
        True,
        True,
    )
    assert result_of(service, "watch", job["id"])["status"] == "succeeded"
    assert result_of(service, "list", "--limit", "1")[0]["id"] == job["id"]
    assert job["id"] in service.command("list").stdout
    assert "Phase: training." in service.command("logs", job["id"]).stdout
    folder = Path(result_of(service, "download", job["id"], "model")["path"])
    assert (folder / "model.safetensors").exists()
    again = service.command("download", job["id"], "model")
    assert (again.returncode, "not empty" in again.stderr) == (2, True)


@embedded
def test_a_file_stays_one_dataset_unless_it_was_read_otherwise_or_its_check_did_not_end(service, spec_for, tmp_path):
    (spec := tmp_path / "spec.json").write_text(json.dumps(spec_for(service) | {"resources": {"pool": "nowhere"}}))
    pairs = write_rows(tmp_path / "pairs.jsonl", example_rows(7))
    swapped = service.client.upload(pairs, fields={"chosen": "rejected", "rejected": "chosen"})
    cancelled = service.client.upload(pairs, wait=False)
    service.client.cancel(next(service.client.jobs(kind="check_dataset", dataset=cancelled.id)).id)
    used = [result_of(service, "submit", spec, "--dataset", pairs)["spec"]["dataset"] for _ in range(2)]
    uploads = [each.id for each in service.client.datasets(sha256=swapped.sha256)]
    assert (used, uploads[1:]) == ([uploads[0]] * 2, [cancelled.id, swapped.id])


@embedded
def test_a_long_history_is_cut_to_its_end_and_its_warnings(service, spec_for):
    job = service.client.submit(spec_for(service) | {"resources": {"pool": "nowhere"}})
    with service.store().write() as session:
        for number in range(300):
            ledger.add_event(session, job.id, "warning" if number % 100 == 70 else "checkpoint", f"<{number}>")
    service.client.cancel(job.id)
    shown = re.findall(r"<(\d+)>", service.command("watch", job.id).stderr)
    assert list(map(int, shown)) == [70, 170, *range(251, 300)]
    last = result_of(service, "events", job.id, "--tail", "3")
    assert [event["message"] for event in last] == ["<298>", "<299>", "Cancelled."]


@embedded
def test_watching_a_sweep_shows_the_part_that_runs_with_its_own_loss(service, spec_for):
    client, spec = service.client, spec_for(service) | {"resources": {"pool": "nowhere"}}
    sweep, run, evaluation = (client.submit(spec).id for _ in range(3))

    def shown(job_id, **state):
        with service.store().write() as session:
            session.execute(update(JobRow).filter_by(id=job_id).values(state))
        part = live.active_part(client, client.job(sweep))
        return part.id, live.describe_progress(client, part)

    def at(done):
        return {"status": "running", "progress": {"done": done, "total": 6, "seconds_left": None}}

    figures = dict.fromkeys(
        ("epoch", "grad_norm", "learning_rate", "pairs", "tokens", "seconds", "pairs_per_second"), 1
    )
    with service.store().write() as session:
        session.add(MetricsRow(job_id=run, step=1, figures=figures | {"loss": 0.5}))
    assert shown(sweep, kind="sweep", status="waiting") == (sweep, "")
    assert shown(run, parent_id=sweep, phase="training", **at(1)) == (run, "1/6, loss 0.5000")
    assert shown(run, **at(0)) == (run, "0/6")
    assert shown(run, status="waiting") == (sweep, "")
    assert shown(evaluation, parent_id=run, phase="judging", **at(2)) == (evaluation, "2/6")
    assert f"list --parent {sweep}" in service.command("metrics", sweep).stderr
    client.cancel(sweep)


@embedded
def test_exit_codes_tell_failure_refusal_and_no_answer_apart(service, spec_for):
    spec = service.folder / "spec.json"
    spec.write_text(json.dumps(spec_for(service) | {"resources": {"pool": "nowhere"}}, indent="\t"))
    job_id = service.command("submit", spec).stdout.strip()
    assert result_of(service, "cancel", job_id)["status"] == "cancelled"
    assert result_of(service, "watch", job_id, exit_code=1)["status"] == "cancelled"
    assert result_of(service, "upload", spec, exit_code=1)["status"] == "invalid"
    for content, message in (
        ('{"model": "m", "dataset": "d", "gama": 1}', "gama: Unknown field"),
        ('{\n"a"', "line 2"),
    ):
        spec.write_text(content)
        refused = service.command("submit", spec)
        assert (refused.returncode, message in refused.stderr) == (2, True)
    assert service.command("list", D2PO_URL=f"http://127.0.0.1:{free_port()}").returncode == 3


def test_serve_makes_a_private_key_that_only_local_commands_use(tmp_path, monkeypatch):
    environment = clean_environment() | {"XDG_CONFIG_HOME": str(tmp_path)}
    command = [D2PO, "serve", "--port", "0", "--data-dir", tmp_path / "my data 100%?"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
            assert subprocess.run([D2PO, "list"], env=environment | {"D2PO_URL": url}).returncode == 0
            assert (
                "Another d2po service"
                in subprocess.run(command, env=environment, capture_output=True, text=True).stderr
            )
        finally:
            server.terminate()
    assert server.returncode == 0
    assert {"d2po.db", "broker.db", "objects"} <= {path.name for path in (tmp_path / "my data 100%?").iterdir()}
    assert [path.stat().st_mode & 0o077 for path in (tmp_path / "d2po" / "api-key", tmp_path / "my data 100%?")] == [
        0,
        0,
    ]
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.delenv("D2PO_API_KEY", raising=False)
    assert ["Authorization" in Client(each)._http.headers for each in (url, "http://example.invalid")] == [True, False]


@embedded
def test_the_api_has_no_open_mode_and_names_missing_settings(service):
    assert "D2PO_DATABASE_URL" in service.command("worker").stderr
    urls = {"D2PO_DATABASE_URL": "sqlite:///other.db", "D2PO_BROKER_URL": "memory://", "D2PO_STORAGE_URL": "memory:///"}
    assert "must be postgresql" in service.command("migrate", D2PO_DATABASE_URL="mysql://127.0.0.1/d2po").stderr
    assert service.command("migrate", D2PO_DATABASE_URL=f"postgresql://127.0.0.1:{free_port()}/d2po").returncode == 3
    assert "d2po migrate" in service.command("api", **urls).stderr
    assert service.command("migrate", **urls).returncode == 0
    assert service.command("worker", "--check", **urls).returncode == 1
    assert (
        service.command("worker", "--check", **urls | {"D2PO_DATABASE_URL": "sqlite:///data/d2po.db"}).returncode == 0
    )
    assert "no open mode" in service.command("api", **urls, D2PO_API_KEY=" ").stderr


def test_a_models_text_cannot_steer_the_terminal():
    assert printable("\x1b[2Jé\n") == "\\u001b[2Jé\n"


def test_an_operator_sets_a_team_up_and_every_list_prints(service, spec_for):
    def printed(*arguments, **settings):
        run = service.command(*arguments, **settings)
        assert run.returncode == 0, run.stderr
        return run.stdout

    printed("project", "set", "search", "max_running_jobs=4", "buckets=lake")
    limits = json.loads(printed("project", "set", "search", "requests_per_minute=", "--json"))["limits"]
    assert (limits["max_running_jobs"], limits["buckets"], limits["requests_per_minute"]) == (4, ["lake"], None)
    key = printed("key", "create", "scheduler", "--project", "search", "--role", "read").strip()
    assert printed("whoami", D2PO_API_KEY=key).splitlines()[1].split()[:2] == ["search", "read"]
    job = service.client.wait(service.client.submit(spec_for(service, max_steps=2, checkpoint_every=1)).id)
    lists = {
        "project list": "search",
        "key list": "scheduler",
        "workers": "default",
        "health": "true",
        "models": job.id,
    }
    lists |= {f"metrics {job.id}": "0.6931", f"events {job.id}": "Succeeded", f"links {job.id}": "config.json?token="}
    for command, text in (lists | {"templates chatml": "im_start"}).items():
        assert text in printed(*command.split()), command
