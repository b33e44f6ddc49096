"""The benchmarks' files under their publishers' names, and judgments in their formats."""

import base64
import csv
import json
import shutil

_COPIES = {
    "alpaca/alpaca_eval_gpt4_baseline.json": "questions/alpaca_eval/gpt4_1106_preview_outputs.json",
    "alpaca/df_gamed.csv": "alpaca_eval/gamed_surrogate.csv",
    "arena/question.jsonl": "questions/arena_hard_v0.1/question.jsonl",
    "arena/gpt-4-0314.jsonl": "questions/arena_hard_v0.1/gpt-4-0314.jsonl",
    "mt/question.jsonl": "questions/mt_bench/question.jsonl",
    "mt/gpt-4.jsonl": "questions/mt_bench/reference_gpt-4.jsonl",
    "mt/gpt-4-0125-preview.jsonl": "questions/mt_bench/reference_gpt-4-0125-preview.jsonl",
}


def lay_out_assets(judging, folder):
    """The gamed rows are a stand-in, and the tokenizer has single bytes alone."""
    shutil.copytree(judging / "prompts", folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
    folder.chmod(0o700)
    for name, source in _COPIES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(judging / source, folder / name)
    ranks = (f"{base64.b64encode(bytes([byte])).decode()} {byte}\n" for byte in range(256))
    (folder / "cl100k_base.tiktoken").write_text("".join(ranks))
    return folder


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def read_lines(path):
    return list(map(json.loads, path.read_bytes().splitlines()))
