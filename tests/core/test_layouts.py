import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from d2po_core.errors import InvalidDatasetError
from tests.support.files import FORMATS, as_csv
from tests.support.layouts import (
    ARENA,
    ARENA_55K,
    BAD,
    GOOD,
    HH,
    LAYOUTS,
    SHAREGPT,
    STRINGS,
    SYSTEM,
    USER,
    WHOLE,
    helpsteer,
    said,
)
from tests.support.tiny import pair

FINE = pair("2+2?", "4", "5")


def texts(record):
    return [response["content"] for response in record.responses]


@pytest.mark.parametrize("write", FORMATS)
@pytest.mark.parametrize(("layout", "rows"), LAYOUTS, ids=[layout for layout, _ in LAYOUTS])
def test_every_layout_in_every_format_becomes_one_record(check, layout, rows, write):
    report, [record] = check(write(rows))
    assert (report["layout"], record.prompt, record.responses) == (layout, [USER], [GOOD, BAD])
    assert record.form == ("either" if layout == "trl_standard" else "chat")


@pytest.mark.parametrize(
    ("row", "prompt"),
    [
        ({"prompt": [SYSTEM, USER, BAD, USER], "chosen": [GOOD], "rejected": [BAD]}, [SYSTEM, USER, BAD, USER]),
        ({"prompt": [USER, BAD]} | WHOLE, [USER, BAD, USER]),
        (SHAREGPT | {"system": "Be brief."}, [SYSTEM, USER]),
        ({"prompt": "2+2?", "system": "Be brief."} | STRINGS, [SYSTEM, USER]),
        ({side: f"{HH} 5{HH} {answer}" for side, answer in STRINGS.items()}, [USER, BAD, USER]),
        ({"prompt": f"{HH} 5{HH}"} | STRINGS, [USER, BAD, USER]),
        ({"prompt": "2+2?\n<extra_id_1>Assistant\n5\n<extra_id_1>User\n2+2?"} | STRINGS, [USER, BAD, USER]),
        (
            {"instruction": "Add.", "input": "2+2", "system": "Be brief.", "history": [["2+2?", "5"]]} | STRINGS,
            [SYSTEM, USER, BAD, said("user", "Add.\n2+2")],
        ),
        ({"instruction": "Double 2.", "input": "2"} | STRINGS, [said("user", "Double 2.\n2")]),
        ({"prompt": "2+2?", "context": "Sums.", "input": "2+2"} | STRINGS, [said("user", "Sums.\n2+2?")]),
        ({"question": "2+2?", "context": "Sums."} | STRINGS, [said("user", "Sums.\n2+2?")]),
        ({"prompt": [said("user", [{"type": "text", "text": "2+2?"}])]} | STRINGS, [USER]),
    ],
)
def test_all_context_is_kept_and_only_the_last_answer_is_a_response(check, row, prompt):
    _, [record] = check([row])
    assert (record.prompt, record.responses, record.form) == (prompt, [GOOD, BAD], "chat")


@pytest.mark.parametrize(
    ("chosen", "rejected", "prompt"),
    [
        ("Two and two is four.", "Two and two is five.", "Two and two is"),
        ("It is Rome ", "It is Oslo", "It is"),
        ("It is Rome", "It is Rome, Italy", "It is"),
        ("Go to Rome now", "Go to Rome today", "Go to Rome"),
        ("二加二是四", "二加二是五", "二加二是"),
    ],
)
def test_an_implicit_prompt_ends_between_words_and_no_text_is_lost(check, chosen, rejected, prompt):
    _, [record] = check([{"chosen": chosen, "rejected": rejected}])
    assert (record.form, record.prompt[0]["content"]) == ("raw", prompt)
    assert [prompt + text for text in texts(record)] == [chosen, rejected]


def test_shared_opening_words_of_a_transcripts_answers_stay_in_the_responses(check):
    _, [record] = check([{"chosen": f"{HH} I can help.", "rejected": f"{HH} I cannot."}])
    assert texts(record) == ["I can help.", "I cannot."]


def test_a_list_is_sorted_with_its_ties_and_without_repeats_or_blanks(check):
    row = {"prompt": "?", "responses": ["d", "b", "a", "", "c", "d", "e"], "scores": [0, 2, 3, 9, 2, 2, "N/A"]}
    _, [record] = check([row])
    assert (texts(record), record.places) == (["a", "b", "c", "d"], [0, 1, 1, 2])
    assert texts(record.best_and_worst()) == ["a", "d"]


def test_rows_that_rate_one_response_are_joined_by_prompt_wherever_they_stand(check):
    other = {"prompt": "3+3?"}
    rows = [helpsteer("5", 1, 0), helpsteer("6", 4, 0) | other, helpsteer("4", 4, 0), helpsteer("7", 0, 0) | other]
    report, records = check([*rows, helpsteer("8", 0, 0) | {"prompt": "alone"}])
    assert [(record.line, texts(record)) for record in records] == [(1, ["4", "5"]), (2, ["6", "7"])]
    assert report["skipped"] == {"single_response": {"count": 1, "lines": [5]}}


@pytest.mark.parametrize("write", FORMATS)
@pytest.mark.parametrize(
    ("label", "meaning"), [(True, True), (False, False), ("false", False), (" TRUE", True), (0, False)]
)
def test_unpaired_rows_keep_their_label_however_it_is_spelled(check, write, label, meaning):
    for row in (
        {"prompt": "2+2?", "completion": "4"},
        {"prompt": [USER], "completion": [GOOD]},
        {"messages": [USER, GOOD]},
    ):
        report, [record] = check(write([row | {"label": label}]))
        assert (report["layout"], record.prompt, record.responses, record.label) == (
            "unpaired",
            [USER],
            [GOOD],
            meaning,
        )


@pytest.mark.parametrize("write", FORMATS)
def test_a_field_mapping_covers_other_layouts_and_wins_over_recognition(check, write):
    row = {"Ask": [{"who": "user", "text": "2+2?"}], "picks": {"good": "4"}, "chosen": "5", "prompt": "an id"}
    fields = {"prompt": "ask", "chosen": "picks.good", "rejected": "chosen", "role": "who", "content": "text"}
    _, [record] = check(write([row | {"all_generated_responses": ["x", "y"], "all_rm_scores": [1, 0]}]), fields=fields)
    assert (record.prompt, record.responses) == ([USER], [GOOD, BAD])


def test_tools_and_calls_become_what_templates_expect(check):
    call = {"name": "add", "arguments": {"a": 2}}
    openai_call = {"type": "function", "function": call | {"arguments": '{"a": 2}'}}
    rows = [
        SHAREGPT | {"tools": '[{"name": "add"}]', "chosen": {"from": "function_call", "value": json.dumps(call)}},
        {
            "input": {"messages": [USER], "tools": [{"type": "function", "function": {"name": "add"}}]},
            "preferred_output": [{"role": "assistant", "content": None, "tool_calls": [openai_call]}],
            "non_preferred_output": [BAD],
        },
    ]
    report, records = check(rows)
    assert report["duplicates"] == {"count": 1, "lines": [2]}
    assert records[0].tools == [{"type": "function", "function": {"name": "add"}}]
    assert records[0].responses[0]["tool_calls"] == [{"type": "function", "function": call}]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (pair("a", "x", "x"), "identical_responses"),
        (pair("b", " ", "y"), "empty_response"),
        ({"chosen": f"{HH} 4", "rejected": f"{HH} "}, "empty_response"),
        (ARENA_55K | {"response_a": "[null]", "winner_model_a": 0, "winner_model_b": 1}, "empty_response"),
        ({"chosen": [USER, GOOD, USER, GOOD], "rejected": [USER, BAD, USER, BAD]}, "different_histories"),
        ({"chosen": f"{HH} 4{HH} 4", "rejected": f"{HH} 5{HH} 5"}, "different_histories"),
        (WHOLE | {"score_chosen": 7, "score_rejected": "7.0"}, "tie"),
        ({"input": "2+2?", "status": "tie"} | STRINGS, "tie"),
        (ARENA | {"winner": "tie (bothbad)"}, "tie"),
        (ARENA_55K | {"winner_model_a": "0", "winner_model_b": "0", "winner_tie": "1"}, "tie"),
        ({"prompt": "2+2?", "response_1": "4", "response_2": "5", "preference_strength": 0}, "tie"),
        ({"prompt": "?", "all_generated_responses": ["a", "b"], "all_rm_scores": [0.1, 0.1]}, "tie"),
        (WHOLE | {"chosen_rating": 1, "rejected_rating": 4}, "rejected_rated_higher"),
        ({"instruction": "?", "generations": ["a", "b"], "ratings": [None, 1]}, "unrated"),
    ],
)
def test_rows_that_teach_nothing_are_skipped_and_counted(check, row, reason):
    report, records = check([row, FINE, row])
    assert ([record.line for record in records], report["skipped"]) == ([2], {reason: {"count": 2, "lines": [1, 3]}})


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"chosen": [GOOD]}, "'rejected' is missing"),
        (7, "a row must be a JSON object"),
        ({"q": "2+2?", "good": "4"}, r"no known layout; the row has \['q', 'good'\]"),
        ({"chosen": "Rome ", "rejected": "Oslo"}, "share no opening"),
        (FINE | {"prompt": [said("usr", "a")]}, r"'prompt\[0\].role' is 'usr'"),
        (FINE | {"chosen": [said("assistant", None)]}, r"'chosen\[0\].content' must be text"),
        (FINE | {"chosen": [said("assistant", [{"type": "image"}])]}, "must be text"),
        (FINE | {"rejected": [USER]}, "must end with an assistant message"),
        (FINE | {"Chosen": [BAD]}, "'chosen' twice"),
        ({"chosen": [GOOD], "rejected": [BAD]}, "no prompt"),
        ({"prompt": "?", "completion": "a", "label": "maybe"}, "expected true or false"),
        ({"prompt": "?", "responses": ["a", "b"], "scores": [1]}, "'responses' has 2 items and 'scores' has 1"),
        ({"prompt": "?", "responses": ["a", "b"], "scores": ["1,234", 2]}, "'1,234'; expected a number"),
        ({"prompt": "?", "responses": "['a' 'b']"}, "'responses' is not valid JSON"),
        ({"prompt": "?", "responses": list(map(str, range(300)))}, "limit of 256 responses"),
        (ARENA | {"winner": "m1"}, "expected model_a"),
        (FINE | {"chat_template_kwargs": json.loads('{"a":' * 220 + "1" + "}" * 220)}, "nests too deeply"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_malformed_row_is_named_and_makes_the_dataset_invalid_unless_it_is_skipped(check, row, message):
    with pytest.raises(InvalidDatasetError, match=f"Line 2: .*{message}"):
        check([FINE, row])
    report, [_] = check([FINE, row], skip_malformed=True)
    assert (report["malformed"], report["problems"][0]["line"]) == (1, 2)


@pytest.mark.parametrize("write", FORMATS)
@pytest.mark.parametrize("row", [{"Question": "2+2?"}, {"messages": [USER, GOOD]}, {"prompt": "2+2?"} | STRINGS])
def test_prompts_alone_are_read_when_asked_for(check, write, row):
    _, [record] = check(write([row]), prompts_only=True)
    assert (record.prompt, record.responses) == ([USER], [])


def test_an_answer_that_is_itself_json_stays_text(check):
    row = {"question": "As JSON?", "chosen": '["4"]', "rejected": '{"sum": null}'}
    assert texts(check(as_csv([row]))[1][0]) == ['["4"]', '{"sum": null}']


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["role", "content", "rank", "messages", "annotations", "x"]), inner, max_size=3
        )
    ),
    max_leaves=6,
)


@settings(max_examples=400)
@given(st.sampled_from([rows for _, rows in LAYOUTS]), st.data(), JSON)
def test_any_value_in_any_field_gives_a_record_or_a_named_fault(check, rows, data, value):
    name = data.draw(st.sampled_from([*rows[0], "system", "tools", "history", "label", "chat_template_kwargs"]))
    try:
        _, records = check([rows[0] | {name: value}, *rows[1:]])
    except InvalidDatasetError as error:
        assert "ine 1" in str(error)
    else:
        assert len(records) == 1 and records[0].responses
