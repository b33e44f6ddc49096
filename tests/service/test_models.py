"""Models' papers and files, exports, imports and aliases."""

import hashlib
import json
import math
import uuid

import httpx
import pytest
import torch
import yaml

from d2po import ApiError
from d2po_core.checksums import checksum
from d2po_store.objects import Objects
from tests.support.runs import weights
from tests.support.servers import wait_for
from tests.support.tiny import EXAMPLE_DATA
from workers.runners.papers import put_papers


@pytest.fixture(scope="module")
def trained(service, tiny):
    spec = {"model": tiny.name, "dataset": service.dataset, "export": {"bucket": "lake", "prefix": "team/models"}}
    spec |= {"training": {"max_steps": 3, "checkpoint_every": 1, "precision": "fp32"}, "labels": {"note": "```\n# <b>"}}
    spec |= {"evaluations": [{"judge": {"server": "likes-short"}, "max_new_tokens": 8}]}
    return service.client.wait(service.client.submit(spec).id, timeout=120)


@pytest.fixture
def lake(service):
    return service.objects(json.loads(service.environment["D2PO_BUCKETS"])["lake"])


def test_a_model_carries_its_record_and_card_and_its_uri_holds_the_same_files(service, trained, tiny, tmp_path):
    folder = service.client.download(trained.id, tmp_path / "model")
    record, card = json.loads((folder / "d2po_run.json").read_text()), (folder / "README.md").read_text()
    [evaluation] = trained.result["evaluations"]
    assert (record["resolved_spec"], record["result"]["evaluations"]) == (trained.resolved_spec, [evaluation])
    facts = (
        record["base_model"]["version"],
        service.client.dataset(service.dataset).sha256,
        torch.__version__.split("+")[0],
    )
    assert all(str(fact) in card for fact in (*facts, evaluation["win_rate"]))
    assert "d2po" in yaml.safe_load(card.split("---")[1])["tags"]
    assert [line for line in card.splitlines() if line.startswith("# ")] == [f"# {trained.id}"]

    assert trained.model_uri.endswith(f"/team/models/{trained.id}")
    exported = service.objects(trained.model_uri)
    manifest = json.loads(exported.get("d2po_manifest.json"))["files"]
    assert {*manifest, "d2po_manifest.json"} == {path.name for path in folder.iterdir()}
    for name, file in manifest.items():
        assert hashlib.sha256(exported.get(name)).hexdigest() == file["sha256"] == checksum(folder / name)


def test_the_manifest_is_written_last(tmp_path):
    objects, order = Objects(tmp_path.as_uri()), []
    objects.put = lambda key, _: order.append(key)
    put_papers(objects, {"prefix": "p", "files": {}}, {"job": "j", "base_model": None, "imported_from": {}})
    assert order == ["p/d2po_run.json", "p/README.md", "p/d2po_manifest.json"]


def test_one_file_comes_by_range_or_by_a_link_that_opens_nothing_else(service, trained):
    path = f"/jobs/{trained.id}/model/files/model.safetensors"
    whole = service.http.get(path).content
    listed = {file.name: file.sha256 for file in service.client.model_files(trained.id)}
    assert hashlib.sha256(whole).hexdigest() == listed["model.safetensors"]
    assert service.http.head(path).headers["Content-Length"] == str(len(whole))
    for span, part in (("0-0", whole[:1]), ("5-", whole[5:]), ("-7", whole[-7:]), ("9-99999999", whole[9:])):
        answer = service.http.get(path, headers={"Range": f"bytes={span}"})
        assert (answer.status_code, answer.content) == (206, part)
    assert service.http.get(path, headers={"Range": f"bytes={len(whole)}-"}).status_code == 416
    assert service.http.get(f"/jobs/{trained.id}/model/files/..%2Fheld-out.jsonl").status_code == 404

    signer = service.team("default", "read")
    link, brief = (
        next(file for file in signer.links(trained.id, seconds=seconds).files if file.name == "model.safetensors")
        for seconds in (600, 1)
    )
    with httpx.Client(base_url=service.url) as stranger:
        assert stranger.get(link.url).content == whole
        assert link.storage_url is None if service.embedded else stranger.get(link.storage_url).content == whole
        token = link.url.partition("?")[2]
        assert {stranger.get(f"/jobs?{token}").status_code, stranger.delete(link.url).status_code} == {401}
        wait_for(lambda: stranger.get(brief.url).status_code == 401, "the link to expire", 5)
        service.client.revoke_key(signer.key.id)
        assert stranger.get(link.url).status_code == 401


def test_an_imported_model_serves_as_policy_reference_and_judge_under_an_alias(service, trained, spec_for, tmp_path):
    client = service.client
    imported = service.command(
        "import-model", "lake", f"team/models/{trained.id}/", "--idempotency-key", "k"
    ).stdout.strip()
    assert client.import_model("lake", f"team/models/{trained.id}", idempotency_key="k").name == imported
    assert service.command("alias", "set", "production", imported).returncode == 0
    spec = spec_for(service, max_steps=1) | {"model": "alias:production", "reference_model": "alias:production"}
    spec |= {"evaluations": [{"judge": {"model": "alias:production"}, "max_new_tokens": 4, "max_prompts": 2}]}
    job = client.submit(spec, idempotency_key="aliased")
    assert "alias 'production'" in service.command("delete", imported.removeprefix("job:")).stderr
    client.set_alias("production", trained.id)
    assert client.submit(spec, idempotency_key="aliased").id == job.id
    job = client.wait(job.id, timeout=120)
    assert (job.status, job.result["base_model"]["name"]) == ("succeeded", imported)
    assert next(client.metrics(job.id)).loss == pytest.approx(math.log(2), abs=1e-5)
    torch.testing.assert_close(
        *(weights(client.download(name, tmp_path / name)) for name in (imported, "alias:production"))
    )
    assert {model.name: model.aliases for model in client.models()}[f"job:{trained.id}"] == ["production"]
    assert service.objects(job.model_uri).size("config.json")
    with pytest.raises(ApiError, match=r"evaluation\.prompts: Is required"):
        client.submit({"kind": "evaluate", "model": imported, "evaluation": {"judge": {"server": "likes-short"}}})
    preview = client.preview(spec_for(service) | {"model": f"job:{trained.id}@1"})
    assert client.reweigh(preview.id, gamma=0.5)[0].responses[0].tokens[2].weight == 0.25


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"config.json": None}, "no folder"),
        ({"model.safetensors": None, "pytorch_model.bin": b"pickle"}, "no safetensors"),
        ({"model.safetensors": b"cut short"}, "cut short"),
        ({"d2po_run.json": b"{}"}, "did not finish"),
        ({"d2po_manifest.json": b'{"files": {"config.json": {"sha256": "0"}}}'}, "checksum"),
        ({"model.safetensors.index.json": b'{"weight_map": {"w": "../log"}}'}, "outside"),
    ],
)
def test_an_import_that_could_not_be_loaded_fails_with_the_reason(service, lake, tiny, change, reason):
    folder = uuid.uuid4().hex
    for name, content in ({path.name: path for path in tiny.folder.iterdir()} | change).items():
        if content:
            lake.put(f"{folder}/{name}", content)
    assert reason in service.client.import_model("lake", folder).error


def test_a_file_is_no_model_and_a_folder_is_no_dataset(service, lake):
    lake.put("some/file", b"{}")
    assert "no folder" in service.client.import_model("lake", "some/file").error
    assert "no readable file" in service.client.import_dataset({"bucket": {"name": "lake", "key": "some"}}).error


def test_deleting_frees_the_objects_once_nothing_needs_them(service, spec_for):
    client, objects = service.client, service.store().objects
    dataset = client.upload(EXAMPLE_DATA)
    job = client.submit(spec_for(service, max_steps=1) | {"dataset": dataset.id})
    for path in (f"/datasets/{dataset.id}", f"/jobs/{job.id}"):
        assert service.http.delete(path).status_code == 409
    assert client.wait(job.id, timeout=120).has_model
    client.delete_dataset(dataset.id), client.delete(job.id)
    assert service.http.get(f"/jobs/{job.id}").status_code == 404
    wait_for(
        lambda: not objects.sizes(f"jobs/{job.id}") | objects.sizes(f"datasets/{dataset.id}"), "the objects to go", 20
    )
