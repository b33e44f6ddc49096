import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from d2po_core.data import readers
from d2po_core.data.check import check_dataset
from d2po_core.data.records import read_records
from d2po_core.errors import InvalidDatasetError
from tests.support.tiny import pair

ROWS = [pair("Héllo?", "Yes.\u2028Indeed 🙂", "No."), pair("2+2?", "4", "5")]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
USER, GOOD, BAD = ({"role": r, "content": c} for r, c in (("user", "2+2?"), ("assistant", "4"), ("assistant", "5")))
SYSTEM = {"role": "system", "content": "Be brief."}
SHAREGPT = {
    "conversations": [{"from": "human", "value": "2+2?"}],
    "chosen": {"from": "gpt", "value": "4"},
    "rejected": {"from": "gpt", "value": "5"},
}


@pytest.fixture
def check(tmp_path):
    def run(content):
        if isinstance(content, list):
            content = "\n".join(map(json.dumps, content))
        (tmp_path / "upload").write_bytes(content.encode() if isinstance(content, str) else content)
        report = check_dataset(tmp_path / "upload", tmp_path / "records")
        return report, list(read_records(tmp_path / "records"))

    return run


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        ("\n".join(LINES), [1, 2]),
        ("\ufeff" + "\r\n".join(LINES) + "\r\n", [1, 2]),
        ("\r".join(LINES), [1, 2]),
        ("\n\n" + "\n  \n".join(LINES) + "\n\n", [3, 5]),
        (json.dumps(ROWS), [1, 1]),
        ("\ufeff\r\n[\r\n" + ",\r\n\r\n".join(LINES) + "\r\n]\r\n", [3, 5]),
    ],
)
def test_files_as_people_save_them_give_the_same_rows(check, content, lines):
    _, records = check(content)
    assert [(r.prompt, r.responses) for r in records] == [(r["prompt"], r["chosen"] + r["rejected"]) for r in ROWS]
    assert [record.line for record in records] == lines


@pytest.mark.parametrize(
    ("row", "layout", "prompt"),
    [
        ({"prompt": [USER], "chosen": [GOOD], "rejected": [BAD]}, "trl_conversational", [USER]),
        ({"chosen": [USER, GOOD], "rejected": [USER, BAD]}, "trl_conversational", [USER]),
        ({"prompt": "2+2?", "chosen": [USER, GOOD], "rejected": [USER, BAD]}, "trl_conversational", [USER]),
        ({"prompt": [USER], "chosen": [USER, GOOD], "rejected": [USER, BAD]}, "trl_conversational", [USER]),
        (
            {"prompt": [SYSTEM, USER, BAD, USER], "chosen": [GOOD], "rejected": [BAD]},
            "trl_conversational",
            [SYSTEM, USER, BAD, USER],
        ),
        (
            {"prompt": [USER, BAD], "chosen": [USER, GOOD], "rejected": [USER, BAD]},
            "trl_conversational",
            [USER, BAD, USER],
        ),
        (SHAREGPT, "sharegpt", [USER]),
        (SHAREGPT | {"conversations": [{"from": " Human", "value": "2+2?"}]}, "sharegpt", [USER]),
        (SHAREGPT | {"system": "Be brief.", "tools": ""}, "sharegpt", [SYSTEM, USER]),
        (SHAREGPT | {"chosen": "4", "rejected": "5"}, "sharegpt", [USER]),
    ],
)
def test_layouts_become_one_record(check, row, layout, prompt):
    report, [record] = check([row])
    assert (report["layout"], record.prompt, record.responses) == (layout, prompt, [GOOD, BAD])


def test_tools_and_calls_are_kept(check):
    call = {"name": "add", "arguments": {"a": 2}}
    row = SHAREGPT | {"tools": '[{"name": "add"}]', "chosen": {"from": "function_call", "value": json.dumps(call)}}
    _, [record] = check([row])
    assert record.tools == [{"type": "function", "function": {"name": "add"}}]
    assert record.responses[0]["tool_calls"] == [{"type": "function", "function": call}]


def test_rows_that_cannot_be_trained_on_are_counted(check):
    diverging = {"chosen": [USER, GOOD, USER, GOOD], "rejected": [USER, BAD, USER, BAD]}
    report, records = check([pair("a", "x", "x"), pair("b", " ", "y"), ROWS[1], diverging, pair("c", "z", "z")])
    assert [record.line for record in records] == [3]
    assert report["skipped"] == {
        "identical_responses": {"count": 2, "lines": [1, 5]},
        "empty_response": {"count": 1, "lines": [2]},
        "different_histories": {"count": 1, "lines": [4]},
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{LINES[1]}\n{{oops\n{LINES[1]}", "Line 2: not valid JSON"),
        (f"[\n{LINES[1]},\n{{\n'a': 1}}]", "Line 4: not valid JSON"),
        (f"[\n{LINES[1]},\n", "Line 3: the file ends before"),
        (f"[{LINES[1]}\n{LINES[1]}]", "Line 2: not valid JSON: expected ','"),
        (f"[{LINES[1]}]\n[{LINES[1]}]", "Line 2: text follows"),
        (json.dumps(ROWS[1], indent=2), "Line 1: an object spans several lines"),
        (
            LINES[1].encode() + b"\n" + json.dumps(pair("é", "a", "b"), ensure_ascii=False).encode("cp1252"),
            "Line 2: .*UTF-8",
        ),
        ([ROWS[1], {"chosen": [GOOD]}], "Line 2: 'rejected' is missing"),
        ([ROWS[1], 7], "Line 2: a row must be a JSON object"),
        ([{"prompt": "a", "chosen": "b", "rejected": "c"}], "must be lists of messages"),
        ([ROWS[1] | {"prompt": [{"role": "usr", "content": "a"}]}], r"'prompt\[0\].role' is 'usr'"),
        ([ROWS[1] | {"chosen": [{"role": "assistant", "content": None}]}], r"'chosen\[0\].content' must be text"),
        ([ROWS[1] | {"rejected": [USER]}], "'rejected' must end with an assistant message"),
        ([{"chosen": [GOOD], "rejected": [BAD]}], "no prompt"),
        ('{"a":' * 100_000, "nests too deeply"),
        ([ROWS[1] | {"chat_template_kwargs": json.loads('{"a":' * 220 + "1" + "}" * 220)}], "nests too deeply"),
        ([pair("a", "x", "x")], "No row can be trained on: 1 identical_responses"),
        ("[]", "the file has none"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_fault_is_named_with_its_line(check, content, message):
    with pytest.raises(InvalidDatasetError, match=message):
        check(content)


@pytest.mark.parametrize("wrap", ["{}", "[{}]"])
def test_a_row_past_the_limit_is_refused(check, monkeypatch, wrap):
    monkeypatch.setattr(readers, "MAX_ROW_CHARACTERS", 1000)
    with pytest.raises(InvalidDatasetError, match="longer than the limit"):
        check(wrap.format(json.dumps(pair("a" * 2000, "b", "c"))))


@pytest.mark.parametrize(
    "content", [b"", b" \n", b"prompt,chosen\n", b"\x1f\x8b\x08", "{}".encode("utf-16"), "{}".encode("utf-16-le")]
)
def test_other_kinds_of_file_are_refused_at_once(content):
    with pytest.raises(InvalidDatasetError):
        readers.check_opening(io.BytesIO(content))


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=8,
)


@given(st.lists(st.dictionaries(st.text(max_size=3), JSON, max_size=3), max_size=5), st.integers(1, 40), st.booleans())
def test_an_array_reads_the_same_wherever_the_window_ends(rows, size, ascii_only):
    text = json.dumps(rows, indent=1, ensure_ascii=ascii_only)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(readers, "_READ_SIZE", size)
        read = list(readers._ArrayReader(io.StringIO(text)).rows())
    assert [row for _, row in read] == rows
    assert all(text.split("\n")[line - 1].startswith(" {") for line, _ in read)


@given(st.sampled_from([ROWS[1], SHAREGPT]), st.sampled_from([*ROWS[1], "conversations", "system", "tools"]), JSON)
def test_any_value_in_any_field_gives_a_record_or_a_named_fault(tmp_path_factory, row, name, value):
    folder = tmp_path_factory.mktemp("rows")
    (folder / "upload").write_text(json.dumps(row | {name: value}))
    try:
        check_dataset(folder / "upload", folder / "records")
    except InvalidDatasetError as error:
        assert "ine 1" in str(error)
    else:
        assert len(list(read_records(folder / "records"))) == 1
