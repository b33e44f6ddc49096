from pathlib import Path

import pytest

from d2po.spec_files import read_spec
from d2po_core.specs import TrainSpec
from docs.write_reference import PAGE, render


def test_the_reference_page_is_up_to_date():
    assert PAGE.read_text(encoding="utf-8") == render(), "run: python docs/write_reference.py"


@pytest.mark.parametrize(
    "path", sorted((Path(__file__).parents[1] / "examples").glob("*.yaml")), ids=lambda path: path.name
)
def test_the_example_specs_are_valid(path):
    assert TrainSpec.model_validate(read_spec(path, "ID")).training.max_response_length == 2048
