import gzip
import hashlib
import json

import pytest
from obstore.store import S3Store

from d2po import ApiError
from tests.support.files import as_csv, as_jsonl, as_parquet
from tests.support.hub_server import commit_of
from tests.support.tiny import example_rows

ROWS = example_rows()


def test_an_upload_takes_a_mapping_and_skips_what_it_is_told_to(service):
    file = service.folder / "pairs.csv.gz"
    file.write_bytes(gzip.compress("\ufeffMay's pairs\r\nAsk;Good;Bad\r\n2+2?;4;5\r\nA;b;c;d\r\n".encode()))
    assert "no CSV header" in service.client.upload(file).error
    fields = [f"--field={each}" for each in ("prompt=Ask", "chosen=Good", "rejected=Bad")]
    refused = service.command("upload", file, *fields)
    assert (refused.returncode, "line 4: the row has more cells" in refused.stdout) == (1, True)
    dataset = json.loads(service.command("upload", file, *fields, "--skip-malformed", "--json").stdout)
    assert (dataset["status"], dataset["rows"], dataset["malformed"]) == ("ready", 1, 1)
    assert json.loads(service.command("rows", dataset["id"]).stdout)["responses"][0]["content"] == "4"
    assert dataset["id"] in service.command("datasets").stdout


def test_a_hub_split_is_imported_at_its_revision(service, hub):
    shards = {
        "data/train-00000-of-00002.parquet": as_parquet(ROWS[:60]),
        "data/train-00001-of-00002.parquet": as_parquet(ROWS[60:]),
    }
    hub.datasets["org/style", "main"] = {}, {"train.jsonl": as_jsonl(ROWS[:3])}
    hub.datasets["org/style", "v1"] = {}, shards | {"data/test-00000-of-00001.parquet": as_parquet(ROWS[:1])}
    dataset = json.loads(service.command("import", "org/style", "--revision", "v1", "--json").stdout)
    assert (dataset["source"]["hub"]["revision"], dataset["source"]["hub"]["files"]) == (commit_of("v1"), list(shards))
    assert dataset["content_hash"] == service.client.dataset(service.dataset).content_hash
    assert dataset["sha256"] == hashlib.sha256(b"".join(shards.values())).hexdigest()
    assert [row.line for row in service.client.rows(dataset["id"])] == list(range(1, 101))
    assert "not on the hub" in service.client.import_dataset({"hub": {"name": "org/none"}}).error


def test_a_file_is_read_from_an_allowed_bucket_only(service, request):
    files = {"in/pairs.csv": as_csv(ROWS), "huge.jsonl": b" " * (2**21 + 1)}
    for key, content in files.items():
        if service.embedded:
            (service.folder / "bucket" / key).parent.mkdir(parents=True, exist_ok=True)
            (service.folder / "bucket" / key).write_bytes(content)
        else:
            access = {name.lower(): value for name, value in request.getfixturevalue("s3").items() if "EC2" not in name}
            S3Store("d2po", config=access, client_options={"allow_http": True}).put(f"lake/{key}", content)

    def read(key, name="lake"):
        return service.client.import_dataset({"bucket": {"name": name, "key": key}})

    assert read("in/pairs.csv").content_hash == service.client.dataset(service.dataset).content_hash
    assert "no readable file" in read("in/none.csv").error
    assert "over the limit" in read("huge.jsonl").error
    for key, name in (("../data/d2po.db", "lake"), ("/etc/passwd", "lake"), ("in/pairs.csv", "other")):
        with pytest.raises(ApiError, match=r"^bucket\.(key|name)"):
            read(key, name)


def test_a_mix_waits_for_its_parts(service):
    (service.folder / "few.jsonl").write_bytes(
        as_jsonl([*ROWS[:5], {"question": "2+2?", "chosen": "4", "rejected": "5"}])
    )
    few = service.client.upload(service.folder / "few.jsonl", wait=False)
    mixed = json.loads(service.command("mix", f"{few.id}=1", f"{service.dataset}=2", "--json").stdout)
    assert [(part["rows"], part["duplicates"]) for part in mixed["source"]["mix"]] == [(6, 0), (12, 5)]
    assert len(list(service.client.rows(mixed["id"]))) == mixed["rows"] == 18


@pytest.mark.parametrize(
    ("request_", "field"),
    [
        ({"json": {}}, None),
        ({"content": b"{oops"}, None),
        ({"json": {"hub": {"name": "https://example.invalid/x"}}}, "hub.name"),
        ({"json": {"hub": {"name": "a/b"}, "fields": {"question": "q"}}}, "fields.question"),
        ({"json": {"mix": [{"dataset": "ds_none"}]}}, "mix.0.dataset"),
        ({"json": {"mix": [{"dataset": "a", "weight": 1}, {"dataset": "b"}]}}, "mix"),
        ({"files": {"file": b"[]"}, "data": {"fields": "prompt=q"}}, "fields"),
        ({"files": {"file": b"[]"}, "data": {"skip": "true"}}, "skip"),
    ],
    ids=str,
)
def test_a_bad_source_is_refused_with_the_field_at_fault(service, request_, field):
    response = service.http.post("/datasets", **request_)
    assert (response.status_code, response.json()["field"]) == (422, field)
