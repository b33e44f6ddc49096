"""Evaluations through the API, with the official files imported from a folder."""

import json
from contextlib import ExitStack

import pytest
import yaml

from d2po import ApiError
from d2po_core.scoring.assets import MT_PROMPTS, MT_QUESTIONS, MT_REFERENCES
from tests.support.judge_server import JUDGE_KEY, rating_of
from tests.support.parrot import make_parrot, transformers_serve
from tests.support.servers import wait_for
from tests.support.tiny import example_rows, make_model, write_rows

pytestmark = pytest.mark.usefixtures("calm_judges")


@pytest.fixture
def calm_judges(judges):
    judges.reset()


@pytest.fixture(scope="module")
def service(deploy, judges, model_root, tmp_path_factory):
    parrot, tasks = make_parrot(model_root / "parrot"), tmp_path_factory.mktemp("tasks")
    quiz = [
        {
            "question": row["prompt"][0]["content"],
            "options": [row[s][0]["content"][:14] for s in ("chosen", "rejected")],
        }
        for row in example_rows(12)
    ]
    task = {
        "task": "house_quiz",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(write_rows(tasks / "quiz.jsonl", quiz))}},
    }
    task |= {
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "question",
        "doc_to_choice": "options",
    }
    task |= {"doc_to_target": 0, "target_delimiter": "", "metric_list": [{"metric": "acc"}]}
    (tasks / "quiz.yaml").write_text(yaml.safe_dump(task))
    with ExitStack() as stack:
        scripted = {
            "base_url": judges.url,
            "api_key": JUDGE_KEY,
            "retries": 1,
            "concurrency": 3,
            "input_price": 900,
            "output_price": 1000,
        }
        servers = {name: scripted | {"model": name} for name in ("likes-short", "echo")}
        servers["real"] = {
            "base_url": stack.enter_context(transformers_serve(parrot)),
            "model": str(parrot),
            "concurrency": 2,
        }
        scorers = {"brevity": scripted | {"base_url": judges.url.replace("v1", "score"), "model": "reward"}}
        settings = {
            "D2PO_JUDGES": json.dumps(servers),
            "D2PO_SCORERS": json.dumps(scorers),
            "D2PO_TASK_FOLDERS": str(tasks),
        }
        yield deploy("production", stack, HF_HOME=str(tasks / "cache"), HF_DATASETS_OFFLINE="1", **settings)


@pytest.fixture(scope="module")
def trained(service, tiny):
    training = {
        "batch_size": 8,
        "learning_rate": 1e-2,
        "precision": "fp32",
        "validation_fraction": 0.2,
        "checkpoint_every": 9,
    }
    spec = {"model": tiny.name, "dataset": service.dataset, "objective": {"name": "sft"}, "training": training}
    return ended(service, spec)


def ended(service, spec, status="succeeded"):
    job = service.client.wait(service.client.submit(spec).id, timeout=300)
    assert job.status == status, job.error
    return job


def evaluating(benchmark, judge, max_prompts=4, **subject):
    evaluation = {"benchmark": benchmark, "judge": {"server": judge}, "max_prompts": max_prompts, "max_new_tokens": 8}
    return {"kind": "evaluate", "evaluation": evaluation | subject.pop("evaluation", {}), **subject}


def test_official_files_are_fetched_once_and_a_missing_one_is_named(service, hub, asset_folder):
    spec = evaluating("mt_bench", "likes-short", server="echo")
    job = ended(service, spec, "failed")
    assert (job.error.code, "question.jsonl could not be fetched" in job.error.message) == ("missing_asset", True)
    for asset in (MT_QUESTIONS, MT_PROMPTS, MT_REFERENCES["original"]):
        hub.files[asset.url.format(github="")] = asset.find_in(asset_folder).read_bytes()
    assert service.command("resume", job.id).returncode == 0
    job = service.client.wait(job.id, timeout=120)
    assert job.result["score"] == sum(rating_of(row.answer) for row in service.client.verdicts(job.id)) / 8
    assert sum(file.size_bytes is not None for file in service.client.assets()) == 3
    hub.files.clear()
    with pytest.raises(ApiError, match="is not that of Arena-Hard's questions"):
        service.client.put_asset("arena_hard", asset_folder / "mt" / "question.jsonl")


@pytest.fixture
def imported(service, asset_folder):
    listed = service.command("assets", asset_folder).stdout
    assert "non-commercial" in listed and "to be fetched" not in listed


@pytest.mark.usefixtures("imported")
def test_each_benchmark_runs_as_a_stage_of_training_against_a_real_server(service, tiny):
    evaluations = [
        evaluating(name, "real")["evaluation"] for name in ("alpaca_eval", "arena_hard", "mt_bench", "alpaca_eval")
    ]
    evaluations[0]["annotator"] = "function"
    spec = {"model": tiny.name, "dataset": service.dataset, "training": {"max_steps": 1}, "evaluations": evaluations}
    job = ended(service, spec, "failed")
    alpaca, arena, mt_bench, _ = job.result["evaluations"]
    firsts = [row.verdicts[0].model_shown_first for row in service.client.verdicts(alpaca["id"])]
    assert (alpaca["win_rate"], arena["score"], mt_bench["score"]) == (25 * sum(firsts), 50, 7)
    assert (arena["usage"]["calls"], arena["comparable_with_leaderboard"], arena["style_pool"]) == (
        8,
        False,
        [f"job:{job.id}"],
    )
    assert (job.has_model, "gives no log-probabilities" in job.error.message) == (True, True)


@pytest.mark.usefixtures("imported")
def test_a_killed_run_and_a_dead_judge_cost_no_verdict_twice(service, judges, model_root):
    judges.dies_after = 10
    model = make_model(model_root / "long-context", max_position_embeddings=2**15)
    spec = {"model": model.name, "dataset": service.dataset, "training": {"max_steps": 1}}
    job = ended(service, spec | {"evaluations": [evaluating("arena_hard", "likes-short", 15)["evaluation"]]}, "failed")
    [child] = service.client.evaluations(job.id)
    assert (job.error.code, job.has_model, child.usage.calls) == ("evaluation_failed", True, 10)

    judges.dies_after, judges.holds_after = None, 20
    assert service.client.resume(child.id).status == "queued"
    wait_for(lambda: service.client.job(child.id).usage.calls == 20 and judges.busy == 3, "the calls to stall", 60)
    service.runners(child.id)[0].kill()
    judges.holds_after = None
    job = service.client.wait(job.id, timeout=120)
    assert (job.status, job.error, job.result["evaluations"][0]["usage"]["cost"]) == (
        "succeeded",
        None,
        pytest.approx(30),
    )
    assert (list(judges.served.values()), judges.most_busy) == ([1] * 30, 3)
    with pytest.raises(ApiError, match="Only a paused or failed job"):
        service.client.resume(job.id)


def test_uploaded_answers_on_own_prompts_against_a_server_set_the_exit_code_by_a_gate(service, judges):
    questions = [f"What is {number} squared?" for number in range(12)]
    (service.folder / "prompts.csv").write_text("\n".join(["Prompt", *questions]))
    prompts = json.loads(service.command("upload", "prompts.csv", "--prompts-only", "--json").stdout)["id"]
    write_rows(service.folder / "mine.jsonl", [{"prompt": question, "output": "Brief."} for question in questions])
    answers = service.command("answers", "mine.jsonl").stdout.strip()
    evaluation = {"prompts": prompts, "baseline": {"server": "echo"}, "judge": {"scorer": "brevity"}, "max_cost": 100}
    for above, code in ((70, 0), (80, 4)):
        spec = {"kind": "evaluate", "answers": answers, "evaluation": evaluation | {"gate": {"above": above}}}
        (service.folder / "spec.json").write_text(json.dumps(spec))
        watched = service.command("submit", "spec.json", "--watch")
        assert (watched.returncode, f"Gate {'FAILED' if code else 'passed'}" in watched.stdout) == (code, True), (
            watched.stderr
        )
    job = next(service.client.jobs())
    assert (job.status, job.gate_passed, job.result["win_rate"], job.usage.calls) == ("succeeded", False, 100, 12)
    assert [path.name for path in service.client.save_files(job.id, service.folder / "out")] == [
        "model_answer.jsonl",
        "model_judgment.jsonl",
    ]
    with pytest.raises(ApiError, match=r"evaluation\.max_cost: Server real is registered without prices"):
        service.client.submit(spec | {"evaluation": evaluation | {"judge": {"server": "real"}}})


def test_a_checkpoint_is_the_model_after_that_step(service, trained, tiny):
    evaluation = {"judge": {"server": "likes-short"}, "max_new_tokens": 4, "baseline": {"model": f"job:{trained.id}"}}
    job = ended(service, {"kind": "evaluate", "model": f"job:{trained.id}@9", "evaluation": evaluation})
    assert job.result["model"]["version"] == f"{trained.id}@9" and job.result["identical_answers"] > 15
    with pytest.raises(ApiError, match=r"model: .* no checkpoint at step 3"):
        service.client.submit({"kind": "evaluate", "model": f"job:{trained.id}@3", "evaluation": evaluation})


def test_capability_checks_set_the_trained_model_beside_its_base(service, trained):
    evaluation = {"benchmark": "capabilities", "tasks": {"house_quiz": 0}, "gate": {"above": 0, "bound": "estimate"}}
    job = ended(service, {"kind": "evaluate", "model": f"job:{trained.id}", "evaluation": evaluation})
    task = job.result["tasks"]["house_quiz"]
    assert task["model"] == 100 > task["base"]
    assert (job.result["worst_change"], job.gate_passed) == (pytest.approx(100 - task["base"]), True)
