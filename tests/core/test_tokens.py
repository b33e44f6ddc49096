import pytest
from tokenizers import processors

from d2po_core.data.chat import ChatEncoder
from d2po_core.data.corpus import Corpus
from d2po_core.data.layouts import to_record
from d2po_core.training.schedule import split_by_prompt
from tests.support.tiny import CHATML, make_tokenizer, pair


def record(*texts, line=1):
    return to_record(pair(*texts), line)[1]


def texts_of(tokenizer, row):
    [encoded] = ChatEncoder(tokenizer).encode([row])
    return [tokenizer.decode(part.tolist()) for part in (encoded.example.prompt, *encoded.example.responses)]


def corpus_of(tmp_path, rows, max_length=2048, template=CHATML):
    corpus = Corpus(tmp_path / "tokens", ChatEncoder(make_tokenizer(template)), max_length)
    return corpus, corpus.extend(record(*row, line=line) for line, row in enumerate(rows, start=1))


def test_a_response_is_the_last_turn_up_to_its_end_token_and_no_further():
    row = record("Now?", "Yes", "No")
    row.prompt[:0] = [{"role": role, "content": role} for role in ("system", "user", "assistant")]
    assert texts_of(make_tokenizer(), row) == [
        "<|im_start|>system\nsystem<|im_end|>\n<|im_start|>user\nuser<|im_end|>\n<|im_start|>assistant\nassistant<|im_end|>\n"
        "<|im_start|>user\nNow?<|im_end|>\n<|im_start|>assistant\n",
        "Yes<|im_end|>",
        "No<|im_end|>",
    ]


def test_one_bos_when_template_and_tokenizer_both_add_it():
    tokenizer = make_tokenizer("{{ bos_token }}" + CHATML)
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 0)]
    )
    assert tokenizer("a")["input_ids"][0] == 0
    assert "".join(texts_of(tokenizer, record("a", "b", "c"))).count("<s>") == 1
    assert ChatEncoder(tokenizer).prompt_tokens(record("a", "b", "c")).tolist().count(0) == 1


def test_the_prompt_keeps_its_final_space_and_a_template_without_an_end_token_gets_one():
    template = (
        "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}{{ 'assistant: ' if add_generation_prompt }}"
    )
    assert texts_of(make_tokenizer(template), record("a", "the", "7")) == [
        "user: a\nassistant: ",
        "the\n<|im_end|>",
        "7\n<|im_end|>",
    ]


def test_a_template_that_renders_the_context_differently_is_reported(tmp_path):
    template = CHATML + "{{ '<think>' if add_generation_prompt }}"
    _, report = corpus_of(tmp_path, [("a", "b", "c")], template=template)
    assert report["altered"] == {"context_differs_from_generation": {"count": 1, "lines": [1]}}
    assert texts_of(make_tokenizer(template), record("a", "b", "c"))[1] == "b<|im_end|>"


def test_a_row_cannot_replace_the_template():
    row = record("a", "b", "c")
    row.template_arguments = {"chat_template": "hijacked", "tokenize": True, "mood": "calm"}
    assert texts_of(make_tokenizer("{{ mood }}" + CHATML), row)[0].startswith("calm<|im_start|>user")


def test_rows_that_do_not_fit_are_cut_or_skipped_and_counted(tmp_path):
    rows = [
        ("a", "b", "c"),
        ("z " * 50, "b", "c"),
        ("a", "z " * 50, "c"),
        ("a", "z " * 50 + "b", "z " * 50 + "c"),
        ("no", "b", "c"),
    ]
    template = "{{ raise_exception('not that') if messages[0].content == 'no' }}" + CHATML
    corpus, report = corpus_of(tmp_path, rows, 32, template)
    assert {reason: rows["lines"] for reason, rows in report["skipped"].items()} == {
        "prompt_exceeds_max_length": [2],
        "identical_within_max_length": [4],
        "refused_by_chat_template: not that": [5],
    }
    assert report["altered"] == {"response_truncated": {"count": 1, "lines": [3]}}
    assert list(corpus.ordinals) == [0, 2]
    assert corpus[1].lengths == [32 - len(corpus[1].prompt), 2]


@pytest.mark.parametrize("seed", [0, 1])
def test_the_split_keeps_each_prompt_on_one_side(tmp_path, seed):
    corpus, _ = corpus_of(tmp_path, [(f"q{number % 20}", f"a{number}", "b") for number in range(60)])
    training, held_out = split_by_prompt(corpus, 0.25, seed)
    assert (len(training), len(held_out)) == (45, 15)
    assert not set(training % 20) & set(held_out % 20)
    assert set(held_out) != set(split_by_prompt(corpus, 0.25, seed + 1)[1])
