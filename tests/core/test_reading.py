import gzip
import io
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from d2po_core.data import csv_rows, json_rows, readers
from d2po_core.data.check import check_dataset
from d2po_core.errors import InvalidDatasetError
from tests.support.files import FORMATS, as_csv, as_json, as_jsonl, as_parquet
from tests.support.tiny import pair

ROWS = [
    {"prompt": "Héllo; again?", "chosen": ' Yes,\n"indeed"\u2028🙂', "rejected": "N/A"},
    {"prompt": "2+2?", "chosen": "4", "rejected": "05.0"},
]
LINES = as_jsonl(ROWS).decode().split("\n")[:2]
CSV = as_csv(ROWS, lineterminator="\n").decode()
HEADER, BODY = CSV.split("\n", 1)


def as_rows(records):
    return [dict(zip(ROWS[0], (m["content"] for m in r.prompt + r.responses), strict=True)) for r in records]


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        ("\ufeff" + "\r\n".join(LINES) + "\r\n", [1, 2]),
        ("\r".join(LINES), [1, 2]),
        ("\n\n" + "\n  \n".join(LINES) + "\n\n", [3, 5]),
        ("\n".join(LINES).replace('"chosen"', '" Chosen"'), [1, 2]),
        (json.dumps(ROWS), [1, 1]),
        ("\ufeff\r\n[\r\n" + ",\r\n\r\n".join(LINES) + "\r\n]\r\n", [3, 5]),
        (CSV, [2, 4]),
        ("\ufeff" + CSV.replace("\n", "\r\n"), [2, 4]),
        (as_csv(ROWS, delimiter=";"), [2, 4]),
        (as_csv(ROWS, delimiter="\t"), [2, 4]),
        (b"sep=;\r\n" + as_csv(ROWS, delimiter=";"), [3, 5]),
        (f'PROMPT , "Chosen", Rejected ,,\n{BODY}', [2, 4]),
        (f"Our pairs, as of May,,\n\n{HEADER}\n,,\n{BODY}\n\n", [5, 7]),
        (CSV.replace("\n2+2", f"\n{HEADER}\n2+2"), [2, 5]),
        (as_csv([{"": number} | row for number, row in enumerate(ROWS)]), [2, 4]),
        (as_parquet(ROWS, row_group_size=1), [1, 2]),
    ],
    ids=lambda value: ascii(value)[:24],
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_files_as_people_save_them_give_the_same_rows(check, content, lines, pack):
    report, records = check(pack(content.encode() if isinstance(content, str) else content))
    assert (as_rows(records), [record.line for record in records]) == (ROWS, lines)
    assert report["content_hash"] == check(ROWS)[0]["content_hash"] != check(ROWS[::-1])[0]["content_hash"]


def test_a_space_after_every_comma_is_not_text(check):
    _, records = check('prompt, chosen, rejected\n2+2?, "4, I think", 5\n')
    assert as_rows(records) == [{"prompt": "2+2?", "chosen": "4, I think", "rejected": "5"}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{LINES[1]}\n{{oops\n{LINES[1]}", "Line 2: not valid JSON"),
        (LINES[1].encode() + b"\n" + as_jsonl([pair("é", "a", "b")]).decode().encode("cp1252"), "Line 2: .*UTF-8"),
        (f"{CSV}é,a,b".encode() + "\né,c,d".encode("cp1252"), "Line 6: .*UTF-8"),
        (f"{CSV}Well, what?,a,b\n", "Line 5: the row has more cells than the header's 3"),
        (f"{CSV}What?,a\n", "Line 5: 'rejected' is missing"),
        (
            f"{CSV}?,\"[{{'role': 'user'}} {{'role': 'assistant'}}]\",b\n",
            "Line 5: 'chosen' starts like a list of messages",
        ),
        (f"{LINES[1]}\n" + '{"a":' * 100_000, "nests too deeply"),
    ],
    ids=lambda value: ascii(value)[-30:],
)
def test_a_bad_line_is_named_and_can_be_skipped(check, content, message):
    with pytest.raises(InvalidDatasetError, match=message):
        check(content)
    assert check(content, skip_malformed=True)[0]["malformed"] == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"[\n{LINES[1]},\n{{\n'a': 1}}]", "Line 4: not valid JSON"),
        (f"[\n{LINES[1]},\n", "Line 3: the file ends before"),
        (f"[{LINES[1]}\n{LINES[1]}]", "Line 2: not valid JSON: expected ','"),
        (f"[{LINES[1]}]\n[{LINES[1]}]", "Line 2: text follows"),
        (json.dumps(ROWS[1], indent=2), "Line 1: an object spans several lines"),
        (f'{CSV}"Never closed,a,b\nc,d,e\n', "Line 5: not valid CSV"),
        (f"\nq,good,bad\n{BODY}", "Line 2: .*no CSV header .*'q,good,bad'"),
        (f"{HEADER},Chosen\n{BODY}", "Line 1: the header has the column 'chosen' twice"),
        (gzip.compress(CSV.encode(), mtime=0)[:-12], "damaged or cut off"),
        (gzip.compress(gzip.compress(CSV.encode(), mtime=0), mtime=0), "gzipped twice"),
        (as_parquet(ROWS)[:-20], "Parquet file cannot be read"),
        (as_jsonl([pair("a", "x", "x")]), "No row can be trained on: 1 identical_responses"),
        ("[]", "the file has none"),
    ],
    ids=lambda value: ascii(value)[-30:],
)
def test_a_file_that_cannot_be_read_to_its_end_is_invalid_even_when_skipping(check, content, message):
    with pytest.raises(InvalidDatasetError, match=message):
        check(content, skip_malformed=True)


@pytest.mark.parametrize("write", FORMATS)
def test_a_row_past_the_limit_is_refused(check, monkeypatch, write):
    for module in (json_rows, csv_rows, "d2po_core.data.check"):
        monkeypatch.setattr(f"{getattr(module, '__name__', module)}.MAX_ROW_CHARACTERS", 1000)
    with pytest.raises(InvalidDatasetError, match="longer than the limit"):
        check(write([pair("a" * 2000, "b", "c")]))


@pytest.mark.parametrize("write", [lambda rows: gzip.compress(as_jsonl(rows)), as_parquet])
def test_a_file_that_expands_past_the_limit_is_refused(check, monkeypatch, write):
    monkeypatch.setattr(readers, "ANY_EXPANSION_BYTES", 2**20)
    assert check(write([pair("a" * 1000, "b", "c")] * 500))[0]["rows"] == 500
    with pytest.raises(InvalidDatasetError, match="expands past its limit"):
        check(write([pair("a" * 10_000, "b", "c")] * 500))


@pytest.mark.parametrize(
    "content", [b"", b" \n", b"PK\x03\x04\x14\0\0", "{}".encode("utf-16"), "a,b".encode("utf-16-le")]
)
def test_other_kinds_of_file_are_refused_at_once(content):
    with pytest.raises(InvalidDatasetError):
        readers.check_opening(io.BytesIO(content))


@pytest.mark.parametrize("write", [as_jsonl, as_json, as_csv])
@pytest.mark.parametrize("columns", [{"chosen": "a", "rejected": "b"}, {"response": "a"}])
def test_checking_holds_no_more_than_a_few_rows(tmp_path, write, columns):
    rows = [{"prompt": f"{n // 2} " * 4000, **columns, "response": str(n), "score": n} for n in range(600)]
    (tmp_path / "upload").write_bytes(write(rows))
    tracemalloc.start()
    check_dataset([tmp_path / "upload"], tmp_path / "records")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "upload").stat().st_size / 4


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=8,
)
TEXT = st.text(st.sampled_from(list("ab1 ,;\t|\"'\n\\é🙂{[")), min_size=1, max_size=12).filter(str.strip)


@given(st.lists(st.dictionaries(st.text(max_size=3), JSON, max_size=3), max_size=5), st.integers(1, 40), st.booleans())
def test_an_array_reads_the_same_wherever_the_window_ends(rows, size, ascii_only):
    text = json.dumps(rows, indent=1, ensure_ascii=ascii_only)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_rows, "_READ_SIZE", size)
        read = list(json_rows.ArrayReader(io.StringIO(text)).rows())
    assert [row for _, row in read] == rows
    assert all(text.split("\n")[line - 1].startswith(" {") for line, _ in read)


@given(st.lists(st.lists(TEXT, min_size=3, max_size=3, unique=True), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_any_text_comes_back_from_every_format(check, triples, delimiter):
    rows = [dict(zip(ROWS[0], triple, strict=True)) for triple in triples]
    for content in (as_csv(rows, delimiter=delimiter), *(write(rows) for write in FORMATS)):
        assert as_rows(check(content)[1]) == rows


@given(st.sampled_from([write(ROWS) for write in FORMATS]), st.booleans(), st.data())
def test_a_damaged_file_gives_rows_or_a_clear_error(check, content, zipped, data):
    content = gzip.compress(content, mtime=0) if zipped else content
    at = data.draw(st.integers(0, len(content) - 1))
    try:
        report, records = check(content[:at] + data.draw(st.binary(max_size=3)) + content[at + 1 :])
    except InvalidDatasetError as error:
        assert len(str(error)) > 10
    else:
        assert report["rows"] == len(records) > 0
