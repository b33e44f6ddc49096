import json
import math

import pytest
from peft import AutoPeftModelForCausalLM
from transformers import AutoTokenizer

from tests.support.judge_server import JUDGE_KEY
from tests.support.plain import load_plain, mean_scores
from tests.support.tiny import example_rows, make_model, write_rows


def test_a_job_trains_is_judged_and_leaves_the_model_that_it_scored(service, spec_for, tiny, tmp_path):
    client, rows = service.client, example_rows()
    training, held_out = (
        client.upload(write_rows(tmp_path / "rows", part), wait=False) for part in (rows[:80], rows[80:])
    )
    evaluations = [
        {"judge": judge, "max_new_tokens": 12} for judge in ({"server": "likes-short"}, {"model": tiny.name})
    ]
    spec = spec_for(service, checkpoint_every=4, validate_every=5, batch_size=None)
    submitted = client.submit(
        spec | {"dataset": training.id, "validation_dataset": held_out.id, "evaluations": evaluations}
    )
    with service.http.stream("GET", f"/jobs/{submitted.id}/events", headers={"Accept": "text/event-stream"}) as stream:
        streamed = [json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:")]

    job = client.job(submitted.id)
    assert (job.status, job.error, job.resolved_spec["training"]["batch_size"]) == ("succeeded", None, 4)
    assert streamed == [event.model_dump(mode="json") for event in client.events(job.id)]
    statuses = [event["data"]["status"] for event in streamed if event["kind"] == "status"]
    assert statuses[-6:] == ["queued", "running", "waiting", "queued", "running", "succeeded"]
    metrics = list(client.metrics(job.id))
    assert [step.step for step in metrics] == list(range(1, 21))
    assert [step.step for step in metrics if step.validation] == [5, 10, 15, 20]
    assert metrics[0].loss == pytest.approx(math.log(2), abs=1e-4)
    assert [checkpoint.step for checkpoint in client.checkpoints(job.id)] == [4, 8, 12, 16]
    assert "Phase: training." in [each.line for each in client.logs(job.id)]
    before, after = job.result["held_out"].values()
    assert after["accuracy"] > before["accuracy"] + 0.2

    by_server, by_model = client.evaluations(job.id)
    comparisons = list(client.verdicts(by_server.id))
    assert [each.prompt for each in comparisons] == [row["prompt"] for row in rows[80:]]
    shorter = [
        (len(each.answer) < len(each.baseline)) + (len(each.answer) == len(each.baseline)) / 2 for each in comparisons
    ]
    assert job.result["evaluations"][0]["win_rate"] == by_server.result["win_rate"] == pytest.approx(5 * sum(shorter))
    assert by_server.result["order_agreement"]["rate"] == 1
    assert by_model.result["judge_better_than_chance"] is False
    assert any("not shown to be better than chance" in event["message"] for event in streamed)

    folder = client.download(job.id, tmp_path / "model")
    scores = mean_scores(load_plain(folder), AutoTokenizer.from_pretrained(folder), client.rows(held_out.id))
    assert scores.mean(0).tolist() == pytest.approx([after["logp_chosen"], after["logp_rejected"]], abs=1e-5)
    assert json.loads((folder / "d2po_run.json").read_text())["datasets"][training.id]["sha256"] == training.sha256


def test_real_chat_data_trains(service, spec_for, real_data):
    dataset = service.client.upload(real_data / "chat-mix.json")
    assert (dataset.status, dataset.layout, dataset.rows) == ("ready", "sharegpt", 200)
    spec = spec_for(service, max_steps=3, validation_fraction=0.02) | {"dataset": dataset.id}
    job = service.client.wait(service.client.submit(spec).id, timeout=300)
    data = job.result["data"]
    assert (
        data["training_pairs"] + data["held_out_pairs"] + sum(rows["count"] for rows in data["skipped"].values()) == 200
    )
    assert next(service.client.metrics(job.id)).loss == pytest.approx(math.log(2), abs=1e-4)


@pytest.mark.parametrize("service", ["production"], indirect=True)
def test_a_job_continues_an_earlier_jobs_adapter_whose_evaluation_failed(service, spec_for, tmp_path):
    client, spec = service.client, spec_for(service, lora={"rank": 4}, max_steps=3)
    first = client.submit(spec | {"evaluations": [{"judge": {"server": "broken"}, "max_new_tokens": 2}]})
    evaluations = [{"judge": {"server": "likes-short"}, "max_new_tokens": 2}]
    second = client.submit(spec | {"model": f"job:{first.id}", "evaluations": evaluations})
    assert second.status == "waiting"
    second, first = client.wait(second.id, timeout=300), client.job(first.id)
    assert (first.status, first.error.code, first.has_model) == ("failed", "evaluation_failed", True)
    logs = [each.line for evaluation in client.evaluations(first.id) for each in client.logs(evaluation.id)]
    assert JUDGE_KEY not in first.error.message + "".join(logs)
    before, after = second.result["held_out"]["before"], first.result["held_out"]["after"]
    assert before["logp_chosen"] == pytest.approx(after["logp_chosen"], abs=1e-5)
    assert next(client.metrics(second.id)).loss == pytest.approx(math.log(2), abs=1e-4)

    folder = client.download(second.id, tmp_path / "adapter")
    model, tokenizer = AutoPeftModelForCausalLM.from_pretrained(folder).eval(), AutoTokenizer.from_pretrained(folder)
    prompts = [comparison.prompt for comparison in client.verdicts(next(client.evaluations(second.id)).id)]
    scores = mean_scores(model, tokenizer, [row for row in client.rows(service.dataset) if row.prompt in prompts])
    assert scores[:, 0].mean().item() == pytest.approx(second.result["held_out"]["after"]["logp_chosen"], abs=1e-5)


@pytest.mark.parametrize("service", ["embedded"], indirect=True)
def test_jobs_that_cannot_work_say_what_to_change_and_the_worker_goes_on(service, spec_for, model_root):
    huge = make_model(model_root / "huge")
    config = json.loads((huge.folder / "config.json").read_text())
    (huge.folder / "config.json").write_text(json.dumps(config | {"intermediate_size": 2**36}))
    spec = spec_for(service, max_steps=3)
    doomed = {
        ("model_not_found", "Check the name"): spec | {"model": "nobody/nothing"},
        ("no_chat_template", "instruction-tuned"): spec
        | {"model": make_model(model_root / "base", template=None).name},
        ("out_of_memory", "training.lora"): spec | {"model": huge.name},
        ("non_finite", "Lower training.learning_rate"): spec_for(service, learning_rate=1e30, checkpoint_every=1),
    }
    jobs = {expected: service.client.submit(each) for expected, each in doomed.items()}
    for (code, advice), job in jobs.items():
        job = service.client.wait(job.id, timeout=300)
        assert (job.status, job.error.code, job.attempt, job.has_model) == ("failed", code, 1, False)
        assert advice in job.error.message
        assert service.http.get(f"/jobs/{job.id}/model").status_code == 409
        assert list(service.client.checkpoints(job.id)) == []
