from collections import Counter

import pytest

from d2po_core.data.mix import mix_datasets
from d2po_core.data.records import read_records
from d2po_core.errors import InvalidDatasetError
from d2po_core.specs import DatasetSource
from tests.support.tiny import pair


@pytest.fixture
def mix(lab, tmp_path):
    """The first part has a0–a29, with a0 twice. The second has b0–b9, and repeats a0–a4."""
    first, second = ([pair(f"{part}{n}", "x", "y") for n in range(size)] for part, size in (("a", 30), ("b", 10)))
    parts = [lab.records(first + first[:1]), lab.records(first[:5] + second)]

    def run(*weights, **options):
        source = DatasetSource(mix=[{"dataset": "d", "weight": weight} for weight in weights], **options)
        report = mix_datasets(source, parts, tmp_path / "mix")
        records = list(read_records(tmp_path / "mix"))
        assert [record.line for record in records] == list(range(1, report["rows"] + 1))
        return report, [record.prompt[0]["content"] for record in records]

    return run


@pytest.mark.parametrize(
    ("weights", "rows", "counts"),
    [((None, None), None, (30, 10)), ((1, 1), None, (10, 10)), ((0.9, 0.1), None, (30, 3)), ((1, 2), 10, (3, 7))],
)
def test_weights_are_shares_of_the_rows_and_no_row_stands_twice(mix, weights, rows, counts):
    report, prompts = mix(*weights, rows=rows)
    assert tuple(Counter(prompt[0] for prompt in prompts).values()) == counts
    assert len(set(prompts)) == len(prompts)
    assert [(part["rows"], part["duplicates"]) for part in report["source"]["mix"]] == [(counts[0], 1), (counts[1], 5)]


def test_the_seed_decides_the_draw(mix):
    assert mix(1, 1) == mix(1, 1)
    assert mix(1, 1)[1] != mix(1, 1, seed=1)[1]


def test_a_mix_larger_than_its_parts_allow_is_refused(mix):
    with pytest.raises(InvalidDatasetError, match="at most 20"):
        mix(1, 1, rows=21)
