"""Every fault once. benchmarks/faults.py injects hundreds."""

import random

import pytest

from tests.support.faults import fault_names, ordeal


@pytest.mark.parametrize("kind", ["embedded", "production"])
def test_no_fault_loses_repeats_or_changes_a_job(kind, request, tmp_path, tiny):
    s3 = request.getfixturevalue("s3") if kind == "production" else None
    names = fault_names(kind)
    with ordeal(kind, tmp_path, tiny.folder, s3, seed=0) as trial:
        for name in random.Random(0).sample(names, len(names)):
            print(name)
            trial.inject(name, mid_training=True)
        report = trial.verify()
    assert report["resumptions"] >= 3
    assert report["slowest_submission_without_broker"] < 3
