import json
import os
import re
import subprocess
from pathlib import Path

import httpx
import pytest
import torch
from transformers import AutoTokenizer

from tests.support.deployments import D2PO, clean_environment
from tests.support.plain import load_plain
from tests.support.servers import Server, free_port
from tests.support.tiny import example_rows, write_rows

ROOT = Path(__file__).parents[2]


def readme_commands(block):
    return re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)[
        block
    ].splitlines()


@pytest.mark.real_model
def test_the_readmes_commands_train_on_a_users_own_file(tmp_path):
    write_rows(tmp_path / "pairs.jsonl", example_rows(5))
    [serve], port = readme_commands(1), free_port()
    environment = clean_environment() | {"XDG_CONFIG_HOME": str(tmp_path / "config"), "XDG_DATA_HOME": str(tmp_path)}
    environment |= {"PATH": f"{Path(D2PO).parent}:{os.environ['PATH']}", "D2PO_URL": f"http://127.0.0.1:{port}"}
    url, command = environment["D2PO_URL"], [*serve.partition("#")[0].split(), "--port", str(port)]
    with Server(command, url, lambda: httpx.get(url).is_success, env=environment):
        subprocess.run(["bash", "-ec", "\n".join(readme_commands(2))], cwd=tmp_path, env=environment, check=True)
    assert load_plain(tmp_path / "model", torch.float32).num_parameters() > 10**8


@pytest.mark.real_model
def test_the_demo_teaches_the_real_model_its_preference(tmp_path):
    [demo, test] = (line.partition("#")[0].split() for line in readme_commands(0))
    assert test == ["make", "test"]
    environment = clean_environment() | {"DEMO_DIR": str(tmp_path / "d2po-demo")}
    finished = subprocess.run(demo, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    before, after = map(int, re.search(r"(\d+)% before, (\d+)% after", finished.stdout).groups())
    assert before < 50 and after > 80
    assert "after:  Good question!" in finished.stdout
    assert "before: Good question!" not in finished.stdout
    assert "not shown to be better than chance" in finished.stdout

    [folder] = tmp_path.glob("d2po-demo/job_*")
    assert str(folder) in finished.stdout
    assert re.fullmatch("[0-9a-f]{40}", json.loads((folder / "d2po_run.json").read_text())["base_model"]["version"])
    tokenizer, question = AutoTokenizer.from_pretrained(folder), [{"role": "user", "content": "What is a comet?"}]
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt")
    answer = load_plain(folder, torch.float32).generate(**prompt, max_new_tokens=3)[0, -3:]
    assert tokenizer.decode(answer) == "Good question!"
