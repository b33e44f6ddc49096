"""What the API refuses, and how it lists. No job here ever reaches a worker."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from d2po import ApiError
from tests.support.tiny import example_rows, write_rows

NOWHERE = {"resources": {"pool": "nowhere"}}


def refusal(response):
    assert response.headers["content-type"] == "application/problem+json"
    body = response.json()
    assert body["status"] == response.status_code
    return body["status"], body["field"]


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"objective": {"gamma": 0}}, "objective.gamma"),
        ({"objective": {"beta": "much"}}, "objective.beta"),
        ({"objective": {"gamma": float("nan")}}, "objective.gamma"),
        ({"objective": {"name": "ppo"}}, "objective"),
        ({"objective": {"name": ["dpo"]}}, "objective"),
        ({"objective": {"name": "dpo", "gamma": 0.9}}, "objective.gamma"),
        ({"training": {"learning_rat": 1}}, "training.learning_rat"),
        ({"training": {"batch_size": 0}}, "training.batch_size"),
        ({"training": {"epochs": True}}, "training.epochs"),
        ({"objective": {"name": "simpo"}, "reference_model": "org/other"}, "reference_model"),
        ({"kind": "dance"}, "kind"),
        ({"kind": "analyze"}, "training"),
        ({"dataset": "ds_unknown"}, "dataset"),
        ({"validation_dataset": "ds_unknown"}, "validation_dataset"),
        ({"model": None}, "model"),
        ({"model": "/etc"}, "model"),
        ({"model": "../up"}, "model"),
        ({"model": "https://example.invalid/model"}, "model"),
        ({"model": "half\ud800"}, "model"),
        ({"model": "job:none"}, "model"),
        ({"evaluations": [{"judge": {"server": "unknown"}}]}, "evaluations.0.judge.server"),
        ({"evaluations": [{"judge": {"model": "/etc"}}]}, "evaluations.0.judge.model"),
        ({"evaluations": [{"benchmark": "mt_bench", "judge": {"reward_model": "a/b"}}]}, "evaluations.0.judge"),
        (
            {"evaluations": [{"judge": {"model": "a/b"}, "gate": {"metric": "x", "above": 1}}]},
            "evaluations.0.gate.metric",
        ),
        (
            {"evaluations": [{"judge": {"model": "a/b"}, "baseline": {"answers": "x"}}]},
            "evaluations.0.baseline.answers",
        ),
        ({"evaluations": [{"judge": {}}]}, "evaluations.0.judge"),
        ({"evaluations": [{"judge": {"server": "broken"}}], "training": {"validation_fraction": 0}}, "evaluations"),
    ],
    ids=ascii,
)
def test_a_bad_spec_is_refused_with_the_field_at_fault(service, spec_for, change, field):
    body = json.dumps(spec_for(service) | NOWHERE | change)
    assert refusal(service.http.post("/jobs", content=body, headers={"Content-Type": "application/json"})) == (
        422,
        field,
    )


def test_bad_bodies_are_refused_with_the_cause(service):
    broken = service.http.post("/jobs", content='{\n"model": oops}', headers={"Content-Type": "application/json"})
    assert "line 2" in broken.json()["detail"]
    assert "Content-Type" in service.http.post("/jobs", data={"model": "m"}).json()["detail"]
    assert refusal(service.http.post("/jobs", json={"model": "m" * 2**20})) == (413, None)
    assert refusal(service.http.post("/jobs", content=iter([b" " * 2**19] * 3))) == (413, None)
    assert refusal(service.http.post("/datasets", files={"file": b"[" * 2**21})) == (413, None)
    assert refusal(service.http.post("/datasets", files={"file": b"PK\3\4\0\0"})) == (422, "file")
    assert refusal(service.http.post("/datasets", files={"wrong": b"[]"})) == (422, "file")


def test_an_invalid_dataset_names_its_lines_and_ends_the_jobs_on_it(service, spec_for, tmp_path):
    client = service.client
    dataset = client.upload(write_rows(tmp_path / "rows", [*example_rows(2), {"chosen": []}, 7]), wait=False)
    spec = spec_for(service) | NOWHERE | {"dataset": dataset.id}
    early = client.wait(client.submit(spec).id, timeout=60)
    assert (early.status, early.attempt, early.error.code) == ("failed", 0, "invalid_dataset")
    assert "Line 3" in early.error.message
    dataset = client.dataset(dataset.id)
    assert (dataset.status, [problem.line for problem in dataset.problems]) == ("invalid", [3, 4])
    with pytest.raises(ApiError, match=r"dataset: .*Line 3"):
        client.submit(spec)
    assert refusal(service.http.get(f"/datasets/{dataset.id}/rows")) == (409, None)


def test_concurrent_retries_give_one_job(service, spec_for):
    spec = spec_for(service) | NOWHERE
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: service.client.submit(spec, idempotency_key="once").id, range(8)))) == 1
    with pytest.raises(ApiError, match="another spec"):
        service.client.submit(spec | {"objective": {"beta": 1}}, idempotency_key="once")


def test_pages_follow_one_another_without_gaps(service, spec_for):
    jobs = [service.client.submit(spec_for(service) | NOWHERE).id for _ in range(5)]
    assert [job.id for job in service.client.jobs(status="queued", page_size=2)][:5] == jobs[::-1]
    path, cursor, rows = f"/datasets/{service.dataset}/rows", "", []
    while cursor is not None:
        page = service.http.get(path, params={"limit": 25, "cursor": cursor}).json()
        cursor, rows = page["next_cursor"], [*rows, [(row["prompt"], row["responses"]) for row in page["items"]]]
    expected = [(row["prompt"], row["chosen"] + row["rejected"]) for row in example_rows()]
    assert rows == [expected[start : start + 25] for start in range(0, 100, 25)]
    for bad in ("7", "x", "9" * 18, "9" * 30):
        assert refusal(service.http.get(path, params={"cursor": bad})) == (422, "cursor")
    assert service.http.get(f"/jobs/{jobs[0]}/metrics", params={"cursor": "9" * 18}).json()["items"] == []


def test_what_runs_no_model_loads_without_torch():
    code = "import sys, d2po.client, d2po.demo, workers.runners.evaluate; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_job_that_runs_no_model_takes_no_gpu(service, tiny):
    evaluation = {"judge": {"server": "likes-short"}, "prompts": service.dataset, "baseline": {"server": "broken"}}
    spec = {"kind": "evaluate", "evaluation": evaluation} | NOWHERE
    remote = [service.client.submit(spec | {"server": "broken"}, idempotency_key="remote") for _ in range(2)]
    local = service.client.submit(spec | {"model": tiny.name})
    assert [job.spec["resources"]["gpus"] for job in (remote[0], local)] == [0, None]
    assert remote[0].id == remote[1].id
