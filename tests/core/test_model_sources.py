import json
import shutil
import subprocess
import sys

import pytest

from d2po_core.errors import InvalidSpecError, ModelChangedError, UnsupportedModelError
from d2po_core.models.loading import load_model
from d2po_core.models.sources import ModelFinder
from d2po_core.specs import TrainSpec


@pytest.fixture
def root(tmp_path, tiny):
    shutil.copytree(tiny.folder, tmp_path / "root" / "model")
    return tmp_path / "root"


def finder_for(root):
    pins = {}
    return ModelFinder([root], pins.get, pins.setdefault, fetch_job_model=None)


def test_a_folder_that_changes_under_a_job_is_refused(root):
    finder = finder_for(root)
    assert finder.find(str(root / "model")) == finder.find(str(root / "model"))
    with (root / "model" / "model.safetensors").open("r+b") as file:
        file.seek(-4, 2)
        file.write(b"1234")
    with pytest.raises(ModelChangedError):
        finder.find(str(root / "model"))


def test_neither_a_link_nor_an_adapters_base_leads_out_of_the_roots(root, tiny):
    (root / "link").symlink_to(tiny.folder)
    (root / "model" / "adapter_config.json").write_text(
        json.dumps({"peft_type": "LORA", "base_model_name_or_path": tiny.name})
    )
    for name in ("link", "model"):
        with pytest.raises(InvalidSpecError, match="D2PO_MODEL_ROOTS"):
            finder_for(root).find(str(root / name))


def test_pickled_weights_are_refused(root):
    (root / "model" / "model.safetensors").rename(root / "model" / "pytorch_model.bin")
    with pytest.raises(UnsupportedModelError, match="no safetensors"):
        finder_for(root).find(str(root / "model"))


def test_remote_code_never_runs(root):
    auto_map = {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"}
    (root / "model" / "config.json").write_text(json.dumps({"model_type": "custom", "auto_map": auto_map}))
    (root / "model" / "custom.py").write_text(f"open({str(root / 'ran')!r}, 'w')")
    with pytest.raises(UnsupportedModelError, match="without remote code"):
        load_model(finder_for(root).find(str(root / "model")), None)
    assert not (root / "ran").exists()


def test_a_jobs_process_cannot_load_kernels_from_the_hub_and_needs_none(tiny):
    script = f"""
from pathlib import Path
from workers.runner import _load
_load("train")
from d2po_core.models.loading import ModelSource, load_model
print(load_model(ModelSource("tiny", Path({tiny.name!r}), "1"), None).use_kernels)
import kernels
"""
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert finished.stdout == "False\n"
    assert "import of kernels halted" in finished.stderr


def test_a_jobs_id_names_its_model_with_or_without_the_prefix():
    job = "job_" + "0a" * 11
    assert [TrainSpec(model=name, dataset="d").model for name in (job, f"{job}@5", "job_site")] == [
        f"job:{job}",
        f"job:{job}@5",
        "job_site",
    ]
