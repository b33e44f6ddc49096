"""Generating, sweeping and ranking, submitted at once."""

import csv
import json
from contextlib import ExitStack

import pytest

from d2po import ApiError
from tests.support.servers import wait_for
from tests.support.tiny import example_rows, write_rows

JUDGE = {"judge": {"server": "likes-short"}, "max_new_tokens": 6}
ONE_DEPLOYMENT = pytest.mark.parametrize("service", ["embedded"], indirect=True, scope="module")


def sampling(service, tiny, **more):
    return {"kind": "generate", "model": tiny.name, "dataset": service.dataset, "max_prompts": 20} | JUDGE | more


def test_one_request_samples_sweeps_and_ranks_on_two_workers_and_outlives_a_failed_run(
    deploy, spec_for, tiny, tmp_path
):
    with ExitStack() as stack:
        service = deploy("production", stack)
        service.start_worker()
        client, grid = service.client, {"objective.gamma": [0.5, 0.9], "training.max_length": [512, 8]}
        sweep = spec_for(service, max_steps=2) | {"kind": "sweep", "dataset": "step:sample", "grid": grid}
        sweep |= {"evaluations": [JUDGE], "tournament": JUDGE | {"goal": "ranking"}, "labels": {"study": "one"}}
        steps = {"compare": sweep, "sample": sampling(service, tiny)}
        jobs = client.submit_pipeline(steps, idempotency_key="k")
        assert list(jobs) == ["sample", "compare"]
        assert client.submit_pipeline(steps, idempotency_key="k")["compare"].id == jobs["compare"].id
        job = client.wait(jobs["compare"].id, timeout=300)
        assert job.status == "succeeded", job.error
        assert len(next(client.rows(jobs["sample"].id)).scores) > 2

        runs = list(client.jobs(parent=job.id, kind="train", labels={"study": "one"}))
        trained = [run for run in runs if run.status == "succeeded"]
        assert (len(runs), len(trained)) == (4, 2)
        assert {(run.result["tokens_reused"], run.result["reference_pairs_computed"]) for run in trained} == {(True, 0)}
        result = job.result
        assert (result["measure"], result["winner"]) == ("custom.win_rate", None)
        assert [row["status"] for row in result["runs"]] == ["succeeded"] * 2 + ["failed"] * 2
        assert all(
            text in service.command("status", job.id).stdout for text in ("cannot tell", "ran out", "max_length of 8")
        )
        assert sorted(result["tournament"]["ranking"]) == sorted(f"job:{run.id}" for run in trained)
        table, figure = client.save_files(job.id, tmp_path)
        assert [row["id"] for row in csv.DictReader(table.read_text().splitlines())] == [
            row["id"] for row in result["runs"]
        ]
        assert figure.read_bytes().startswith(b"\x89PNG")

        board = client.leaderboard(result["tournament"]["leaderboard"])
        assert (board.jobs, {row.name for row in board.standings}) == (3, {tiny.name, *result["tournament"]["ranking"]})
        assert tiny.name in service.command("leaderboard", board.id).stdout
        assert list(service.team("other").leaderboards()) == []
        client.delete(job.id)
        assert (list(client.leaderboards()), [each.id for each in client.jobs(nested=True)]) == (
            [],
            [jobs["sample"].id],
        )


@ONE_DEPLOYMENT
def test_rounds_follow_one_another_and_a_failure_ends_what_depends_on_it(service, spec_for, tiny, tmp_path):
    steps = {
        "sample": sampling(service, tiny, max_prompts=4),
        "train": spec_for(service, max_steps=1) | {"dataset": "step:sample", "objective": {"name": "plackett_luce"}},
        "again": sampling(service, tiny, model="step:train", max_prompts=2, judge={"server": "broken"}),
        "last": spec_for(service) | {"model": "step:train", "dataset": "step:again"},
    }
    (tmp_path / "spec.json").write_text(json.dumps({"steps": steps}))
    run = service.command("submit", tmp_path / "spec.json", "--watch", "--json")
    jobs = [json.loads(line) for line in run.stdout.splitlines()]
    assert (run.returncode, [job["status"] for job in jobs]) == (1, ["succeeded"] * 2 + ["failed"] * 2)
    assert (jobs[3]["attempt"], jobs[3]["error"]["code"]) == (0, "dependency_failed")
    assert "may not use this model" in jobs[3]["error"]["message"]


@ONE_DEPLOYMENT
@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"dataset": "step:none"}, "steps.b.dataset"),
        ({"model": "step:a"}, "steps.b.model"),
        ({"model": "step:b"}, "steps"),
        ({"objective": {"gamma": 9}}, "steps.b.objective.gamma"),
        ({"kind": "sweep", "grid": {"reference_model": ["/etc"]}}, "steps.b.grid.reference_model"),
    ],
)
def test_a_pipeline_with_one_bad_step_is_refused_whole(service, spec_for, tiny, change, field):
    before = len(list(service.client.jobs()))
    with pytest.raises(ApiError) as refused:
        service.client.submit_pipeline({"a": sampling(service, tiny), "b": spec_for(service) | change})
    assert (refused.value.problem.field, len(list(service.client.jobs()))) == (field, before)


@ONE_DEPLOYMENT
def test_cancelling_a_sweep_cancels_its_runs(service, spec_for):
    client = service.client
    sweep = client.submit(spec_for(service) | {"kind": "sweep", "grid": {"objective.beta": [0.1, 0.2]}})
    wait_for(lambda: list(client.jobs(parent=sweep.id)), "its runs")
    client.cancel(sweep.id)
    assert [run.status for run in client.jobs(parent=sweep.id)] == ["cancelled"] * 2


@ONE_DEPLOYMENT
def test_checkpoints_and_uploaded_answers_meet_before_a_local_judge_four_at_a_time(service, spec_for, tiny, tmp_path):
    client = service.client
    job = client.wait(client.submit(spec_for(service, max_steps=2, checkpoint_every=1)).id)
    rows = [{"prompt": row["prompt"][-1]["content"], "output": "Yes."} for row in example_rows()]
    entrants = {"models": [f"job:{job.id}", f"job:{job.id}@1", tiny.name]}
    entrants["answers"] = [client.upload_answers(write_rows(tmp_path / "terse", rows)).id]
    spec = (
        {"kind": "tournament", "group_size": 4, "top_m": 2, "max_calls": 12} | JUDGE | {"judge": {"model": tiny.name}}
    )
    result = client.wait(client.submit(spec | entrants).id, timeout=120).result
    assert (result["stopped_by"], result["verdicts"], result["prompts"]) == ("budget", 12, 20)
    assert result["answers_written"] == dict.fromkeys(entrants["models"], 8) | {"terse": 6}
