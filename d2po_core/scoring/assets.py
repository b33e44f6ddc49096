"""The benchmarks' official questions, baselines and judge prompts. None is ours to ship."""

import base64
import hashlib
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import yaml

from d2po_core.errors import InvalidFileError, MissingAssetError
from d2po_core.judging.servers import GITHUB
from d2po_core.scoring.alpaca_eval import Controls
from d2po_core.scoring.files import question_id, read_answers, read_each
from d2po_core.specs.evaluation import AlpacaEval, ArenaHard, Evaluation, MtBench

LICENCES = {
    "alpaca_eval": "The data is CC BY-NC 4.0: for non-commercial use only. The prompts are Apache-2.0.",
    "arena_hard": "Apache-2.0. The baseline's answers are a commercial model's, whose provider's terms may apply.",
    "mt_bench": "Apache-2.0. The reference answers are a commercial model's, whose provider's terms may apply.",
}
_ALPACA_DATA = "{hub}/datasets/tatsu-lab/alpaca_eval/resolve/2edc6fad8be6b14ea7230aabfd08188da6b8b814"
_ALPACA = "{github}/tatsu-lab/alpaca_eval/cd543a149df89434d8a54582c0151c0b945c3d20/src/alpaca_eval/evaluators_configs"
_ARENA_DATA = "{github}/lmarena/arena-hard-auto/196f6b826783b3da7310e361a805fa36f0be83f3/data/arena-hard-v0.1"
_ARENA = "{github}/lmarena/arena-hard-auto/8fd0c83047b2ccebb4c5ea993a2beb3ced2ab003/config"
_MT = "{github}/lm-sys/FastChat/0e6d3e4beaab66f4d3f93db72541a4abab8af28d/fastchat/llm_judge/data"
_MT_CORRECTED = "{github}/lm-sys/FastChat/71aa329d/fastchat/llm_judge/data"
_CHATML_TURN = re.compile(r"<\|im_start\|>(\w+)\n(.*?)<\|im_end\|>", re.DOTALL)
_MT_PROMPTS = ("single-v1", "single-math-v1", "single-v1-multi-turn", "single-math-v1-multi-turn")


def _alpaca_baseline(path: Path) -> list[list[str]]:
    return read_each(path, "AlpacaEval's baseline", lambda row: [row["instruction"], row["output"], row["dataset"]])


def _gamed(path: Path) -> list[list[float]]:
    columns = ("index", "std_delta_len", "instruction_difficulty", "preference")
    rows = read_each(path, "df_gamed.csv", lambda row: [float(row[name] or "nan") for name in columns])
    return [row for row in rows if not np.isnan(row).any()]


def _alpaca_prompt(path: Path) -> list[list[str]]:
    turns = [[role, content.strip()] for role, content in _CHATML_TURN.findall(path.read_text("utf-8-sig"))]
    return _checked(turns, "instruction", "output_1", "output_2")


def _arena_questions(path: Path) -> dict[str, str]:
    def read(row: Any) -> tuple[str, str]:
        return question_id(row), row["prompt"] if "prompt" in row else row["turns"][0]["content"]

    return dict(read_each(path, "Arena-Hard's questions", read))


def _arena_prompt(path: Path) -> list[list[str]]:
    config = yaml.safe_load(path.read_bytes())
    turns = [["system", config["system_prompt"]], ["user", config["prompt_template"][0]]]
    return _checked(turns, "question_1", "answer_1", "answer_2")


def _answers_by_id(path: Path) -> dict[str, list[str]]:
    return {str(answer.id): answer.turns for answer in read_answers(path)}


def _mt_questions(path: Path) -> dict[str, list[str]]:
    def read(row: Any) -> tuple[str, list[str]]:
        first, second = row["turns"]
        return question_id(row), [row["category"], first, second]

    return dict(read_each(path, "MT-Bench's questions", read))


def _mt_prompts(path: Path) -> dict[str, list[list[str]]]:
    def read(row: Any) -> tuple[str, list[list[str]]]:
        return row["name"], [["system", row["system_prompt"]], ["user", row["prompt_template"]]]

    prompts = dict(read_each(path, "MT-Bench's judge prompts", read))
    return {name: prompts[name] for name in _MT_PROMPTS}


def _token_ranks(path: Path) -> list[str]:
    lines = [line.split() for line in path.read_text("ascii").splitlines() if line]
    if any(int(rank) != place or not base64.b64decode(token) for place, (token, rank) in enumerate(lines)):
        raise ValueError("its ranks do not count up")
    return [token for token, _ in lines]


def _checked(turns: list[list[str]], *placeholders: str) -> list[list[str]]:
    if missing := [name for name in placeholders if not any(f"{{{name}}}" in content for _, content in turns)]:
        raise ValueError(f"it has no placeholder {{{missing[0]}}}")
    return turns


@dataclass(frozen=True)
class Asset:
    benchmark: str
    url: str
    reader: Callable[[Path], Any]
    official: str | None = None
    """The fingerprint of what the leaderboard used, where it is known."""

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def read(self, path: Path) -> Any:
        try:
            return self.reader(path)
        except (ValueError, LookupError, TypeError, yaml.YAMLError) as error:
            raise InvalidFileError(
                f"That is not {self.benchmark}'s {self.name}: {error!r:.200}.", field="file"
            ) from None

    def download(self, path: Path, github: str = GITHUB) -> Path:
        from huggingface_hub import constants

        url = self.url.format(hub=constants.ENDPOINT, github=github)
        try:
            if constants.HF_HUB_OFFLINE:
                raise httpx.ConnectError("HF_HUB_OFFLINE is set")
            path.write_bytes(httpx.get(url, follow_redirects=True, timeout=30).raise_for_status().content)
        except httpx.HTTPError as error:
            reason = str(error).partition("\n")[0]
            raise MissingAssetError(
                f"{self.benchmark}'s {self.name} could not be fetched from {url} ({reason:.120}). "
                "Put it in a folder, and give that to `d2po assets` or to --assets."
            ) from None
        return path

    def find_in(self, folder: Path) -> Path | None:
        """By name and by content, since two benchmarks call their questions question.jsonl."""
        for path in sorted(folder.rglob(self.name)):
            with suppress(InvalidFileError):
                self.read(path)
                return path
        return None


ALPACA_BASELINE = Asset(
    "alpaca_eval", f"{_ALPACA_DATA}/alpaca_eval_gpt4_baseline.json", _alpaca_baseline, "27f8d3cb3973a1b4"
)
ALPACA_GAMED = Asset("alpaca_eval", f"{_ALPACA_DATA}/df_gamed.csv", _gamed)
ALPACA_PROMPTS = {
    "logprob": Asset(
        "alpaca_eval", f"{_ALPACA}/alpaca_eval_clf_gpt4_turbo/alpaca_eval_clf.txt", _alpaca_prompt, "a9d1df00c19f8cba"
    ),
    "function": Asset(
        "alpaca_eval", f"{_ALPACA}/alpaca_eval_gpt4_turbo_fn/alpaca_eval_fn.txt", _alpaca_prompt, "c5b77c632fa723e0"
    ),
}
ARENA_QUESTIONS = Asset("arena_hard", f"{_ARENA_DATA}/question.jsonl", _arena_questions, "61fdbcbde220ce44")
ARENA_BASELINE = Asset("arena_hard", f"{_ARENA_DATA}/model_answer/gpt-4-0314.jsonl", _answers_by_id, "958062e6b9520674")
ARENA_PROMPT = Asset("arena_hard", f"{_ARENA}/judge_config.yaml", _arena_prompt, "6040fdd088ce3e78")
ARENA_TOKENS = Asset(
    "arena_hard", "https://openaipublic.blob.core.windows.net/encodings/cl100k_base.tiktoken", _token_ranks
)
MT_QUESTIONS = Asset("mt_bench", f"{_MT}/mt_bench/question.jsonl", _mt_questions, "98bde59ea3dbf3ea")
MT_PROMPTS = Asset("mt_bench", f"{_MT}/judge_prompts.jsonl", _mt_prompts, "49b930f4a9e5693a")
MT_REFERENCES = {
    "original": Asset("mt_bench", f"{_MT}/mt_bench/reference_answer/gpt-4.jsonl", _answers_by_id, "6bf4df98dfa8a105"),
    "corrected": Asset(
        "mt_bench",
        f"{_MT_CORRECTED}/mt_bench/reference_answer/gpt-4-0125-preview.jsonl",
        _answers_by_id,
        "46b591f6c864ecae",
    ),
}
ASSETS = (
    *(ALPACA_BASELINE, ALPACA_GAMED, *ALPACA_PROMPTS.values()),
    *(ARENA_QUESTIONS, ARENA_BASELINE, ARENA_PROMPT, ARENA_TOKENS),
    *(MT_QUESTIONS, MT_PROMPTS, *MT_REFERENCES.values()),
)


def assets_of(evaluation: Evaluation) -> tuple[Asset, ...]:
    """Those that it cannot do without."""
    if isinstance(evaluation, AlpacaEval):
        return ALPACA_BASELINE, ALPACA_GAMED, ALPACA_PROMPTS[evaluation.annotator]
    if isinstance(evaluation, MtBench):
        return MT_QUESTIONS, MT_PROMPTS, MT_REFERENCES[evaluation.references]
    return (ARENA_QUESTIONS, ARENA_BASELINE, ARENA_PROMPT) if isinstance(evaluation, ArenaHard) else ()


def fingerprint(content: Any) -> str:
    """Of a file's content as read, so that line endings and layout do not count."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def alpaca_controls(baseline: list[list[str]], gamed: list[list[float]]) -> Controls:
    by_index = {int(index): difficulty for index, _, difficulty, _ in gamed}
    difficulty = {row[0]: by_index[index] for index, row in enumerate(baseline) if index in by_index}
    return Controls(difficulty, np.array(gamed)[:, 1:])


def token_counter(ranks: list[str]) -> Callable[[str], int]:
    """cl100k_base, built from its file, since tiktoken would fetch it by itself."""
    from tiktoken import Encoding

    pieces = (
        r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
        r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
    )
    merges = {base64.b64decode(token): rank for rank, token in enumerate(ranks)}
    encoding = Encoding("cl100k_base", pat_str=pieces, mergeable_ranks=merges, special_tokens={})
    return lambda text: len(encoding.encode_ordinary(text))
