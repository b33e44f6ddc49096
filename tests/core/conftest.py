import tempfile
from pathlib import Path

import pytest

from d2po_core.data.check import check_dataset
from d2po_core.data.records import read_records
from d2po_core.specs import Reading
from tests.support.files import as_jsonl


@pytest.fixture(scope="session")
def check(tmp_path_factory):
    """Rows, text or bytes to the report and the records."""
    root = tmp_path_factory.mktemp("checks")

    def run(content, **reading):
        folder = Path(tempfile.mkdtemp(dir=root))
        content = as_jsonl(content) if isinstance(content, list) else content
        (folder / "upload").write_bytes(content.encode() if isinstance(content, str) else content)
        report = check_dataset([folder / "upload"], folder / "records", Reading(**reading))
        return report, list(read_records(folder / "records"))

    return run
