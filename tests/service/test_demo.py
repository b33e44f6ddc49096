import json
import re
import subprocess

import pytest
import torch
from transformers import AutoTokenizer

from tests.support.deployments import D2PO, clean_environment
from tests.support.plain import load_plain


@pytest.mark.real_model
def test_the_demo_teaches_the_real_model_its_preference(tmp_path):
    finished = subprocess.run([D2PO, "demo"], cwd=tmp_path, env=clean_environment(), capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    before, after = map(int, re.search(r"(\d+)% before, (\d+)% after", finished.stdout).groups())
    assert before < 50 and after > 80
    assert "after:  Good question!" in finished.stdout
    assert "before: Good question!" not in finished.stdout
    assert "no better than chance" in finished.stdout

    [folder] = tmp_path.glob("d2po-demo/job_*")
    assert str(folder) in finished.stdout
    assert re.fullmatch("[0-9a-f]{40}", json.loads((folder / "d2po_run.json").read_text())["base_model"]["version"])
    tokenizer, question = AutoTokenizer.from_pretrained(folder), [{"role": "user", "content": "What is a comet?"}]
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt")
    answer = load_plain(folder, torch.float32).generate(**prompt, max_new_tokens=3)[0, -3:]
    assert tokenizer.decode(answer) == "Good question!"
