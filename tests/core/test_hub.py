import pytest

from d2po_core.data.hub import find_hub_files
from d2po_core.errors import InvalidDatasetError
from d2po_core.specs.datasets import HubSource

SHARDS = ["data/train_prefs-00000-of-00002.parquet", "data/train_prefs-00001-of-00002.parquet"]
SPLITS = [{"split": split, "path": f"data/{split}-*"} for split in ("train_prefs", "train_sft")]
DECLARED = {"configs": [{"config_name": "default", "data_files": SPLITS}]}, [*SHARDS, "data/train_sft-0.parquet"]
FOLDERS = {}, ["README.md", "helpful/test.jsonl.gz", "helpful/train.jsonl.gz", "harmless/train.jsonl.gz"]
CONFIGS = (
    {"configs": [{"config_name": name, "data_files": f"{name}/*.csv"} for name in "ab"]},
    ["a/x.csv", "a/old/x.csv", "b/x.csv"],
)


@pytest.fixture
def find(hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", hub.url)
    monkeypatch.setenv("HF_TOKEN", "dummy")

    def run(repository, **source):
        card, files = repository
        hub.datasets["org/files", "main"] = card, dict.fromkeys(files, b"")
        return list(find_hub_files(HubSource(**{"name": "org/files"} | source)).sizes)

    return run


@pytest.mark.parametrize(
    ("repository", "source", "files"),
    [
        (DECLARED, {"split": "train_prefs"}, SHARDS),
        (FOLDERS, {}, ["harmless/train.jsonl.gz", "helpful/train.jsonl.gz"]),
        (FOLDERS, {"config": "helpful", "split": "test"}, ["helpful/test.jsonl.gz"]),
        (CONFIGS, {"config": "a"}, ["a/x.csv"]),
        (({}, ["pairs.jsonl", "dataset_infos.json", "load.py"]), {}, ["pairs.jsonl"]),
    ],
)
def test_a_splits_files_are_those_that_its_card_or_their_names_give(find, repository, source, files):
    assert find(repository, **source) == files


@pytest.mark.parametrize(
    ("repository", "source", "message"),
    [
        (DECLARED, {}, r"splits: \['train_prefs', 'train_sft'\]"),
        (({}, DECLARED[1]), {}, "no JSON, Parquet or CSV file for the split 'train'"),
        (CONFIGS, {}, r"configs: \['a', 'b'\]"),
        (({"configs": [{"data_files": "/etc/*.json"}]}, ["a.json"]), {}, "no JSON, Parquet or CSV file"),
        (FOLDERS, {"name": "org/other"}, "not on the hub"),
        (FOLDERS, {"revision": "v9"}, "not on the hub"),
    ],
)
def test_what_is_not_there_is_named(find, repository, source, message):
    with pytest.raises(InvalidDatasetError, match=message):
        find(repository, **source)
