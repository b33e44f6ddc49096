"""Projects, roles, quotas and secrets."""

import json
import re
from collections import defaultdict

import httpx
import pytest

from api.guard import OPEN_PATHS
from d2po import ApiError, Client
from d2po_store.settings import Settings
from d2po_store.tables import KeyRow
from tests.support.deployments import API_KEY
from tests.support.judge_server import JUDGE_KEY
from tests.support.receiver import receiver
from tests.support.servers import wait_for
from tests.support.tiny import EXAMPLE_DATA, write_rows

NOWHERE = {"resources": {"pool": "nowhere"}}
BODIES = {
    "/jobs/{job_id}": {"priority": 1},
    "/jobs/{job_id}/review/votes/{item}": {"choice": "tie"},
    "/aliases/{name}": {"model": "job:{job_id}"},
}


def status_of(call, *arguments, **options):
    with pytest.raises(ApiError) as refused:
        call(*arguments, **options)
    return refused.value.problem.status, refused.value.problem.code


def routes(service):
    paths = service.http.get("/openapi.json").json()["paths"]
    return [(method.upper(), path) for path in sorted(paths.keys() - OPEN_PATHS) for method in paths[path]]


@pytest.fixture(scope="module")
def owned(service, tiny, tmp_path_factory):
    """One of everything, in the operator's project."""
    client, folder = service.client, tmp_path_factory.mktemp("owned")
    with receiver() as hooks:
        hook = client.add_webhook(hooks.url, ["job.succeeded"])
        spec = {"model": tiny.name, "dataset": service.dataset, "labels": {"owner": "confidential"}}
        spec |= {
            "training": {"max_steps": 2},
            "evaluations": [{"judge": {"server": "likes-short"}, "max_new_tokens": 4}],
        }
        job = client.wait(client.submit(spec, idempotency_key="shared").id, timeout=120)
        wait_for(lambda: len(hooks.received) == 2, "the webhooks")
        delivery = next(client.deliveries(hook.id))
        client.set_alias("confidential", job.id), client.register_template("confidential", "{{ messages }}")
        answers = client.upload_answers(write_rows(folder / "answers", [{"prompt": "a", "output": "b"}]))
        key = client.create_key("confidential", "read")
        ids = {"job_id": job.id, "model_id": job.id, "dataset_id": service.dataset, "answers_id": answers.id}
        yield ids | {"webhook_id": hook.id, "delivery_id": delivery.id, "key_id": key.id, "name": "confidential"}
        client.delete_webhook(hook.id)


def test_every_route_but_health_and_the_description_needs_a_key(service):
    assert len(routes(service)) > 40
    with httpx.Client(base_url=service.url) as stranger:
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": b"Bearer \xe9"}):
            assert {stranger.request(*route, headers=headers).status_code for route in routes(service)} == {401}
        assert stranger.get("/readyz").json() == {"database": True, "storage": True, "broker": True}


def test_on_every_route_another_projects_admin_finds_what_is_ours_as_absent_as_what_never_was(service, owned):
    other = service.team("walker")
    evaluation = next(service.client.evaluations(owned["job_id"])).id

    def answer(method, path, ids):
        body = json.dumps(BODIES.get(path, {})).replace("{job_id}", ids["job_id"])
        filled = path.format_map(defaultdict(lambda: "0", ids))
        response = other.http.request(method, filled, content=body, headers={"Content-Type": "application/json"})
        return response.status_code, re.sub("|".join(ids.values()), "ID", response.text)

    for method, path in routes(service):
        if "{" not in path:
            assert not re.search("|".join(owned.values()), other.http.request(method, path).text), path
            continue
        for ours in (owned, owned | {"job_id": evaluation}):
            found = answer(method, path, ours)
            assert found[0] in (403, 404, 422), (method, path)
            assert found == answer(method, path, dict.fromkeys(owned, "job_unheard_of")), (method, path)
    assert service.client.job(owned["job_id"]).priority == 0


def test_another_project_can_name_nothing_of_ours_and_shares_no_cache(service, owned, tiny, judges):
    other, ours = service.team("namer"), service.client.job(owned["job_id"])
    spec = ours.spec | {"dataset": other.upload(EXAMPLE_DATA).id}
    judged = {"judge": {"server": "likes-short"}, "baseline": {"answers": owned["answers_id"]}}
    for change in (
        {"dataset": owned["dataset_id"]},
        {"model": f"job:{ours.id}"},
        {"reference_model": "alias:confidential"},
        {"chat_template": "confidential"},
        {"evaluations": [judged]},
        {"export": {"bucket": "lake"}},
    ):
        assert status_of(other.submit, spec | change) == (422, "invalid_spec")
    assert status_of(other.import_model, "lake", "models") == (422, "invalid_spec")
    for source in ({"mix": [{"dataset": owned["dataset_id"]}]}, {"bucket": {"name": "lake", "key": "k"}}):
        assert status_of(other.import_dataset, source) == (422, "invalid_spec")
    assert status_of(other.create_key, "spy", "admin", "default") == (403, "forbidden")
    same = other.wait(other.submit(spec, idempotency_key="shared").id, timeout=120)
    assert same.result["reference_pairs_computed"] == ours.result["reference_pairs_computed"] > 0
    assert same.result["evaluations"][0]["recalled"] == ours.result["evaluations"][0]["recalled"]


def test_roles_decide_what_a_key_may_do_until_it_is_revoked(service, owned):
    reader, writer = service.team("roles", "read"), service.team("roles", "write")
    changing = [(method, path) for method, path in routes(service) if method != "GET"]
    assert {reader.http.request(*route).status_code for route in changing} == {403}
    assert list(reader.datasets()) == []
    for call in (writer.keys, writer.webhooks, writer.projects, writer.prometheus):
        assert status_of(lambda call=call: list(call())) == (403, "forbidden")
    assert writer.key.key.encode() not in repr([vars(row) for row in service.store().read().query(KeyRow)]).encode()
    service.client.revoke_key(writer.key.id)
    assert status_of(writer.me) == (401, "unauthorized")


def test_quotas_refuse_what_would_pass_them(service, tiny):
    size = EXAMPLE_DATA.stat().st_size
    team = service.team("quotas", max_queued_jobs=2, max_stored_bytes=int(2.5 * size))
    spec = {"model": tiny.name, "dataset": team.upload(EXAMPLE_DATA).id} | NOWHERE
    wait_for(lambda: team.me().project.usage.stored_bytes > 1.5 * size, "its records to be measured")
    assert status_of(team.upload, EXAMPLE_DATA) == (403, "quota_exceeded")
    first, _ = (team.submit(spec, idempotency_key=key) for key in "ab")
    assert status_of(team.submit, spec) == (403, "quota_exceeded")
    assert team.submit(spec, idempotency_key="a").id == team.cancel(first.id).id
    assert team.submit(spec).status == "queued"


def test_a_key_over_its_rate_is_told_when_to_come_back_and_the_client_does(service):
    team = service.team("hasty", requests_per_minute=60)
    answers = [team.http.get("/me") for _ in range(70)]
    assert [each.status_code for each in answers[:60]] == [200] * 60
    assert {each.headers["Retry-After"] for each in answers if each.status_code == 429} == {"1"}
    assert service.client.me().is_operator
    assert Client(service.url, team.key.key).me().role == "admin"


def test_no_secret_is_shown_or_logged_and_log_lines_name_their_request_and_job(service, owned, spec_for):
    client = service.client
    spec = spec_for(service, max_steps=1) | {"evaluations": [{"judge": {"server": "broken"}, "max_new_tokens": 4}]}
    submitted = service.http.post("/jobs", json=spec, headers={"X-Request-ID": "trace-7"})
    job = client.wait(submitted.json()["id"], timeout=120)
    service.http.get("/jobs/forged%0A%7B%7D")
    shown = [service.http.get(path).text for method, path in routes(service) if method == "GET" and "{" not in path]
    for each in (job, *client.evaluations(job.id)):
        shown += [service.http.get(f"/jobs/{each.id}{part}").text for part in ("", "/events", "/logs", "/model")]
    everything = "".join(shown) + service.log.read_text()
    assert "may not use this model" in everything
    assert [secret for secret in (JUDGE_KEY, API_KEY, "dummysecret", "whsec_") if secret in everything] == []
    lines = [json.loads(line) for line in service.log.read_text().splitlines()]
    assert {line["job_id"] for line in lines if line.get("request_id") == submitted.headers["X-Request-ID"]} == {job.id}
    assert any(line.get("job_id") == job.id and "worker_id" in line for line in lines)


def test_what_libraries_quote_of_credentials_is_hidden(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_made_up_token")
    settings = Settings(database_url="postgresql://u:pass%40word1@h/d", broker_url="redis://:pw@h", storage_url="")
    assert settings.redacted("hf_made_up_token, pass@word1, redis://:pw@h") == "***, ***, redis://:***@h"
