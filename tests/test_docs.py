import re
from pathlib import Path

import pytest

from d2po.spec_files import read_spec
from d2po_core.specs.kinds import JOB_SPECS
from docs.write_reference import PAGE, render

ROOT = Path(__file__).parents[1]


def test_the_reference_page_is_up_to_date():
    assert PAGE.read_text(encoding="utf-8") == render(), "run: python docs/write_reference.py"


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("paper-*.yaml")), ids=lambda path: path.name)
def test_the_papers_specs_are_valid(path):
    assert JOB_SPECS.validate_python(read_spec(path, "ID")).training.max_response_length == 2048


def test_links_between_the_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            linked = page.parent / target if target else page
            assert linked.exists(), (page.name, target)
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (
                page.name,
                anchor,
            )
