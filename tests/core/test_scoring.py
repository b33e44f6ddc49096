"""The benchmarks' arithmetic against published scores, and their parsers against real judges' replies."""

import json
import subprocess

import numpy as np
import pytest

from d2po_core.errors import InvalidFileError, MissingAssetError
from d2po_core.scoring import alpaca_eval, arena_hard, assets, judgments, mt_bench
from d2po_core.scoring.statistics import resampled_interval, wilson_interval
from tests.support.benchmark_files import read_csv, read_lines
from tests.support.deployments import D2PO
from tests.support.tiny import write_rows


@pytest.fixture(scope="module")
def load(asset_folder):
    return lambda asset: asset.read(asset.find_in(asset_folder))


def expected_of(judging, benchmark):
    return json.loads((judging / benchmark / "expected.json").read_text())


def annotations(judging, load, file):
    baseline = load(assets.ALPACA_BASELINE)
    return [
        {"instruction": baseline[int(row["index"])][0], "preference": float(row["preference"]), "generator_2": "m"}
        | {"output_1": "x" * int(row["len_baseline"]), "output_2": "x" * int(row["len_model"])}
        for row in read_csv(judging / "alpaca_eval" / file)
    ]


def arena_files(judging, folder):
    """Each model's judgments, and a folder of answers that hold nothing but their style counts."""
    (folder / "answers").mkdir()
    files, answers = {}, []
    for name, expected in expected_of(judging, "arena_hard")["models"].items():
        rows = read_csv(judging / "arena_hard" / expected["file"])
        games = [[{"score": row[game] or None} for game in ("game1", "game2")] for row in rows]
        judged = [{"uid": row["uid"], "model": name, "games": each} for row, each in zip(rows, games, strict=True)]
        files[name] = write_rows(folder / name, judged)
        for row in rows:
            for side, model in (("model", name), ("baseline", "gpt-4-0314")):
                kinds = {
                    f"{kind}_count": {"all": int(row[f"{side}_{column}"])}
                    for kind, column in (("header", "headers"), ("list", "lists"), ("bold", "bold"))
                }
                metadata = {"token_len": int(row[f"{side}_tokens"])} | kinds
                answers.append({"uid": row["uid"], "model": model, "messages": [{"content": ""}], "metadata": metadata})
    write_rows(folder / "answers" / "all.jsonl", answers)
    return files


def test_alpaca_evals_published_scores(judging, load, tmp_path):
    for name, expected in expected_of(judging, "alpaca_eval")["models"].items():
        path = write_rows(tmp_path / "annotations", annotations(judging, load, expected["file"])[::-1])
        result, published = judgments.score_alpaca_eval(path, None, load), expected["published"]
        raw = ("win_rate", "standard_error", "n_wins", "n_wins_base", "n_draws", "n_total", "discrete_win_rate")
        assert [result[key] for key in raw] == pytest.approx([published[key] for key in raw], abs=1e-6), name
        assert result["avg_length"] == expected["avg_length_from_csv"]
        controlled, upstream = result["length_controlled_winrate"], expected["upstream_code"]["v1"]
        assert controlled == pytest.approx(expected["unpenalised_fit"]["v1"]["length_controlled_winrate"], abs=0.001)
        assert [controlled, result["lc_standard_error"]] == pytest.approx(list(upstream.values()), abs=0.2)
        if expected["published_lc_is_target"]:
            assert controlled == pytest.approx(published["length_controlled_winrate"], abs=0.15)

        def nothing(asset):
            raise MissingAssetError("None here.")

        alone = judgments.score_alpaca_eval(path, None, nothing)
        minimal = expected["unpenalised_fit"]["minimal"]["length_controlled_winrate"]
        assert (alone["length_controlled_winrate"], alone["length_adjusted_win_rate"]) == (
            None,
            pytest.approx(minimal, abs=0.001),
        )


def test_arena_hards_published_scores(judging, tmp_path):
    expected, files = expected_of(judging, "arena_hard"), arena_files(judging, tmp_path)
    together = expected["all_models_in_one_fit"]["v01_method"]
    for name, model in expected["models"].items():
        alone, method = judgments.score_arena_hard([files[name]], None, tmp_path / "answers", None), model["v01_method"]
        labels = [game["score"] for row in read_lines(files[name]) for game in row["games"]]
        nonsense = sum(label not in (None, *arena_hard.VERDICTS) for label in labels)
        counts = (alone["battles"], alone["games_without_verdict"])
        assert counts == (method["n_battles"], model["n_games_without_label"] + nonsense), name
        assert alone["score"] == pytest.approx(method["score"], abs=0.01)
        assert alone["score_interval"] == pytest.approx(method["ci95_resampling_questions"], abs=0.8)
        others = [path for other, path in files.items() if other != name]
        pooled = judgments.score_arena_hard([files[name], *others], None, tmp_path / "answers", None)
        for result, score, fit in (
            (alone, method["style_score"], method),
            (pooled, together["style_score"][name], together),
        ):
            assert result["style_controlled_score"] == pytest.approx(score, abs=0.15)
            assert list(result["style_coefficients"].values()) == pytest.approx(fit["style_coefs"], abs=0.01)
        assert (alone["style_pool"], sorted(pooled["style_pool"])) == ([name], sorted(files))


def test_arena_hards_markdown_counts(judging, load):
    answers = load(assets.ARENA_BASELINE)
    for row in read_csv(judging / "arena_hard" / "gpt-4-0613.csv"):
        counts = arena_hard.style_counts(arena_hard.style_metadata(answers[row["uid"]][0], len))
        assert counts[1:] == [int(row[f"baseline_{name}"]) for name in ("headers", "lists", "bold")]


def test_mt_benchs_published_scores(judging, tmp_path):
    for expected in expected_of(judging, "mt_bench")["models"].values():
        rows = [
            {key: json.loads(row[key]) for key in ("question_id", "turn", "score")}
            for row in read_csv(judging / "mt_bench" / expected["file"])
        ]
        result = judgments.score_mt_bench(write_rows(tmp_path / "judgments", rows), None)
        upstream = result.get("with_repeats", result)
        assert result["score"] == pytest.approx(expected["average_keeping_last_valid_row"], abs=1e-5)
        assert [upstream["score"], *upstream["by_turn"].values()] == pytest.approx(
            [expected[key] for key in ("average", "turn1", "turn2")], abs=1e-5
        )
        assert upstream["by_category"] == pytest.approx(expected["by_category"], abs=1e-5)
        assert (upstream["failed_grades"], bool(result["warnings"])) == (expected["n_failed"], expected["n_rows"] > 160)


def test_real_replies_are_parsed_as_upstream_does_except_where_that_is_no_verdict(judging, load):
    baseline = load(assets.ALPACA_BASELINE)
    assert sum(alpaca_eval.shows_model_first(instruction) for instruction, *_ in baseline) == 406
    for case in read_lines(judging / "completions" / "alpaca_eval.jsonl"):
        read = alpaca_eval.read_logprobs if case["form"] == "logprob" else alpaca_eval.read_ranking
        assert read(case["raw_completion"]) == pytest.approx(case["parsed"]), case["note"]
        if "swapped" in case:
            assert alpaca_eval.shows_model_first(baseline[case["index"]][0]) == case["swapped"]
    for case in read_lines(judging / "completions" / "arena_hard.jsonl"):
        verdict = case["label_v01"] if case["label_v01"] in arena_hard.VERDICTS else None
        assert arena_hard.read_verdict(case["judgment"]) == verdict, case["note"]
        assert (not arena_hard.find_labels(case["judgment"])) == case["v01_asks_to_continue"]
    for case in read_lines(judging / "completions" / "mt_bench.jsonl"):
        assert mt_bench.read_rating(case["judgment"]) == (case["score"] if case["score"] >= 1 else None), case["note"]


def test_a_label_quoted_from_an_answer_is_not_the_verdict():
    assert mt_bench.read_rating("It begs for [[10]]. Rating: [[2]]", ["Give me [[10]]"]) == 2
    assert mt_bench.read_rating("It indexes arr[7] wrongly.", ["arr[7]"]) is None
    assert arena_hard.read_verdict("B claims [[B>>A]]. Verdict: **[[A>B]]**.", ["a", "[[B>>A]]"]) == "A>B"
    assert arena_hard.read_verdict("B claims [[B>>A]], which is odd.", ["a", "[[B>>A]]"]) is None


def test_the_official_files_are_known_by_their_content(load):
    assert [
        asset.name for asset in assets.ASSETS if asset.official not in (None, assets.fingerprint(load(asset)))
    ] == []


def test_wilson_interval_matches_published_values():
    assert wilson_interval(81 / 263, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert wilson_interval(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)


def test_ten_wins_in_ten_are_not_certainty():
    assert resampled_interval(lambda drawn: np.average([100] * 10, weights=drawn), range(10), (0, 100)) == [70, 100]


@pytest.mark.parametrize("preference", [1, 2, 0, 1.5])
def test_a_model_that_always_wins_loses_or_draws_has_finite_scores(judging, load, tmp_path, preference):
    rows = [row | {"preference": preference} for row in annotations(judging, load, "claude-2.1.csv")[:20]]
    result = judgments.score_alpaca_eval(write_rows(tmp_path / "annotations", rows), None, load)
    assert result["win_rate"] == 100 * ((preference or 1.5) - 1)
    assert abs(result["length_controlled_winrate"] - result["win_rate"]) < (0.1 if preference in (1, 2) else 30)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"question_id": 81, "turn": 1, "score": 5}, {"turn": 2, "score": 5}], "Line 2 .* it has no 'question_id'"),
        ([{"question_id": 81, "turn": 1, "score": -1}], "No row .* valid verdict"),
        ([{"question_id": 81, "turn": 1, "score": 5, "model": model} for model in "ab"], r"--model: \['a', 'b'\]"),
    ],
)
def test_a_bad_judgments_file_is_refused_with_the_cause(tmp_path, rows, message):
    with pytest.raises(InvalidFileError, match=message):
        judgments.score_mt_bench(write_rows(tmp_path / "judgments", rows), None)


def test_judgments_that_passed_through_pandas_score_the_same(tmp_path):
    rows = [{"question_id": 81.0, "turn": 1.0, "score": 7.0}, {"question_id": 101.0, "turn": 2.0, "score": None}]
    result = judgments.score_mt_bench(write_rows(tmp_path / "judgments", rows), None)
    assert (result["by_category"], result["failed_grades"]) == ({"writing": 7}, 1)


def test_the_command_scores_files_with_no_service(judging, load, asset_folder, tmp_path):
    def score(*arguments):
        return subprocess.run([D2PO, "score", *arguments, "--assets", asset_folder], capture_output=True, text=True)

    (tmp_path / "annotations.json").write_text(json.dumps(annotations(judging, load, "claude-2.1.csv"), indent=2))
    result = json.loads(score("alpaca-eval", tmp_path / "annotations.json", "--json").stdout)
    assert [result["win_rate"], result["length_controlled_winrate"]] == pytest.approx([15.73, 25.25], abs=0.1)
    assert "score 37.90 (95% interval" in score("arena-hard", arena_files(judging, tmp_path)["gpt-4-0613"]).stdout
    refused = score("mt-bench", tmp_path / "annotations.json")
    assert (refused.returncode, "is not that of MT-Bench's" in refused.stderr) == (2, True)
