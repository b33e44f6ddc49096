"""Goes through every method of the client, and with that through every route."""

import uuid
from datetime import UTC, datetime
from itertools import islice

from tests.support.tours.project import BUCKET


def tour_client(client, project):
    """It leaves the project as it was, near enough to be repeated."""
    for part in (_datasets, _reports, _steering, _models, _evaluations, _administration):
        part(client, project)


def tour_other_routes(http, project):
    """A probe, a stream, a single file of a model, and what only a slow preview needs."""
    job = f"/jobs/{project.job}"
    for path in ("/healthz", f"/jobs/{project.preview}/preview", f"{job}/model/files/model.safetensors"):
        http.get(path).raise_for_status()
    http.get(f"/jobs/{project.evaluation}/events", headers={"Accept": "text/event-stream"}).raise_for_status()


def _first_page(items):
    return list(islice(items, 100))


def _datasets(client, project):
    made = [
        client.upload(project.pairs),
        client.import_dataset({"bucket": {"name": BUCKET, "key": "tour/pairs.jsonl"}}),
    ]
    assert [client.dataset(each.id).rows for each in made] == [len(list(client.rows(project.dataset)))] * 2
    _first_page(client.datasets())
    for each in made:
        client.delete_dataset(each.id)
    client.register_template("toured", project.template.read_text())
    assert [client.template("toured")] == list(client.templates())


def _reports(client, project):
    job = client.job(project.job)
    assert client.wait(job.id) == next(client.watch(job.id)) == job
    assert len(list(client.metrics(job.id))) == project.size.steps
    for report in (client.events, client.logs, client.checkpoints, client.evaluations):
        list(report(job.id))
    list(client.metrics(job.id, points=1000))
    assert _first_page(client.logs(job.id, newest_first=True))[0].line == f"Line {project.size.steps - 1}."
    assert {event.kind for event in client.events(job.id, kind="status")} == {"status"}
    _first_page(client.jobs())
    nothing = {"status": "failed", "labels": {"team": "none"}, "dataset": "none", "model": "none", "kind": "generate"}
    for name, value in (nothing | {"created_after": datetime.now(UTC)}).items():
        assert not list(client.jobs(**{name: value}))
    assert job in _first_page(client.jobs(model=job.spec["model"], dataset=project.dataset, status="succeeded"))
    client.analysis(project.analysis)
    client.save_files(project.evaluation, project.service.folder / uuid.uuid4().hex)


def _steering(client, project):
    client.reweigh(client.preview(project.spec).id, gamma=0.9)
    job = client.submit(project.spec).id
    client.amend(job, labels={"team": "search"}, priority=1)
    for action in (client.pause, client.resume, client.cancel, client.delete):
        action(job)
    for step in reversed(client.submit_pipeline(project.steps).values()):
        client.cancel(step.id)


def _models(client, project):
    imported = client.import_model(BUCKET, "tour/model")
    assert client.model(imported.id) == _first_page(client.models())[0]
    client.set_alias("toured", imported.id)
    assert client.alias("toured") in list(client.aliases())
    list(client.model_files(project.job))
    client.links(project.job)
    client.download(project.job, project.service.folder / uuid.uuid4().hex)
    client.delete_alias("toured")
    client.delete(imported.id)


def _evaluations(client, project):
    evaluation = project.evaluation
    assert len(list(client.verdicts(evaluation))) == project.size.prompts
    client.vote(evaluation, client.next_to_review(evaluation).pair.item, "left")
    client.review(evaluation)
    client.delete_dataset(client.export_votes(evaluation).id)
    assert [each.id for each in client.leaderboards()] == [client.leaderboard(project.board).id]
    answers = client.upload_answers(project.answers)
    assert answers in list(client.answers())
    client.delete_answers(answers.id)
    assert client.put_asset("arena_hard", project.asset) in list(client.assets())


def _administration(client, project):
    client.me(), list(client.workers()), client.readiness(), client.prometheus()
    client.set_project("toured", max_running_jobs=4)
    list(client.projects())
    key = client.revoke_key(client.create_key("toured", "read", "toured").id)
    assert key in list(client.keys())
    target = client.add_webhook(project.hook_url)
    list(client.webhooks())
    client.delete_webhook(target.id)
    client.retry_delivery(project.webhook, project.delivery)
    _first_page(client.deliveries(project.webhook))
