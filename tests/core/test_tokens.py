import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

from d2po_core.data.chat import ChatEncoder
from d2po_core.data.corpus import Corpus
from d2po_core.data.records import Record
from d2po_core.data.templates import BUILT_IN_TEMPLATES
from d2po_core.data.tokenizing import Tokenizing, looks_raw
from d2po_core.errors import NoChatTemplateError
from d2po_core.specs.objectives import DPO, KTO, SFT, PlackettLuce
from d2po_core.training.schedule import split_by_prompt
from tests.support.layouts import said
from tests.support.tiny import CHATML, EXAMPLE_DATA, make_tokenizer

COLON = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}{{ 'assistant: ' if add_generation_prompt }}"
OPENS_THINKING = CHATML + "{{ '<think>' if add_generation_prompt }}"
CALLS = CHATML.replace("{{ m.content }}", "{{ m.content }}{{ m.tool_calls | tojson if m.tool_calls }}")
CALL = {"tool_calls": [{"type": "function", "function": {"name": "add", "arguments": {}}}]}


def record(prompt, *responses, line=1, **others):
    answers = [said("assistant", response) for response in responses]
    return Record(line=line, prompt=[said("user", prompt)], responses=answers, **others)


def texts_of(tokenizer, row):
    [encoded] = ChatEncoder(tokenizer).encode([row])
    return [tokenizer.decode(part.tolist()) for part in (encoded.example.prompt, *encoded.example.responses)]


def corpus_of(tmp_path, rows, max_length=2048, template=CHATML, objective=None, cap=None):
    corpus, encoder = Corpus(tmp_path / "tokens"), ChatEncoder(make_tokenizer(template))
    tokenizing = Tokenizing(encoder, objective or DPO(), max_length, cap)
    records = (row if isinstance(row, Record) else record(*row, line=line) for line, row in enumerate(rows, start=1))
    corpus.extend(tokenizing.entries(records))
    return corpus, *(
        {why: rows["lines"] for why, rows in t.reasons.items()} for t in (tokenizing.skipped, tokenizing.altered)
    )


def adding_bos(tokenizer):
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return tokenizer


def sentencepiece(template):
    """Like Llama 2's and Mistral's, it puts a space before a text's first word."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    tokenizer.decoder = decoders.Metaspace(prepend_scheme="first")
    special = ["<s>", "<|im_start|>", "<|im_end|>"]
    trainer = trainers.BpeTrainer(
        vocab_size=400, special_tokens=special, initial_alphabet=list("\n7U"), show_progress=False
    )
    tokenizer.train_from_iterator(EXAMPLE_DATA.read_text().splitlines(), trainer)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|im_end|>", chat_template=template)


def test_a_response_is_the_last_turn_up_to_its_end_token_and_no_further():
    """The padding token is the end token here, and the earlier turns keep theirs."""
    row = record("Now?", "Yes", "No")
    row.prompt[:0] = [said(role, role) for role in ("system", "user", "assistant")]
    assert texts_of(make_tokenizer(), row) == [
        "<|im_start|>system\nsystem<|im_end|>\n<|im_start|>user\nuser<|im_end|>\n<|im_start|>assistant\nassistant<|im_end|>\n"
        "<|im_start|>user\nNow?<|im_end|>\n<|im_start|>assistant\n",
        "Yes<|im_end|>",
        "No<|im_end|>",
    ]


@pytest.mark.parametrize(
    "row", [record("a", "b", "c"), record("a", "b", "c", form="raw"), record("<s>a", "b", "c", form="raw")]
)
def test_one_bos_whoever_adds_it_in_training_and_in_generation(row):
    tokenizer = adding_bos(make_tokenizer("{{ bos_token }}" + CHATML))
    assert tokenizer("a")["input_ids"][0] == 0
    assert "".join(texts_of(tokenizer, row)).count("<s>") == 1
    assert ChatEncoder(tokenizer).prompt_tokens(row).tolist().count(0) == 1


@pytest.mark.parametrize("form", ["chat", "raw"])
def test_one_end_token_also_where_the_answer_was_stored_with_its_own(form):
    row = record("a", "b<|im_end|>\n", "c", form=form)
    assert texts_of(make_tokenizer(), row)[1:] == ["b<|im_end|>", "c<|im_end|>"]


def test_the_prompt_keeps_its_final_space_and_a_template_without_an_end_token_gets_one():
    expected = ["user: a\nassistant: ", "the\n<|im_end|>", "7\n<|im_end|>"]
    assert texts_of(make_tokenizer(COLON), record("a", "the", "7")) == expected


ENCODERS = [
    ChatEncoder(make(template))
    for make in (make_tokenizer, sentencepiece)
    for template in (CHATML, COLON, *BUILT_IN_TEMPLATES.values())
]
WORDS = st.lists(st.sampled_from(["the", " the", " ", "\n", "7", "Answer:", "e", "."]), min_size=1, max_size=4).map(
    "".join
)


@given(st.sampled_from(ENCODERS), st.sampled_from(["chat", "raw"]), WORDS, WORDS, WORDS)
def test_the_prompt_has_its_generation_tokens_and_no_text_is_lost_or_added(encoder, form, prompt, chosen, rejected):
    row, tokenizer = record(f"A{prompt}", chosen, rejected, form=form), encoder.tokenizer
    [encoded] = encoder.encode([row])
    opening = row.prompt[0]["content"]
    if form == "chat":
        opening = tokenizer.apply_chat_template(row.prompt, add_generation_prompt=True, tokenize=False)
    assert encoded.example.prompt.tolist() == tokenizer(opening, add_special_tokens=False)["input_ids"]
    for tokens, text in zip(encoded.example.responses, (chosen, rejected), strict=True):
        whole = tokenizer.decode([*encoded.example.prompt, *tokens])
        assert whole in (f"{opening}{text}<|im_end|>", f"{opening}{text}\n<|im_end|>")


def test_a_template_that_opens_thinking_keeps_both_sides_whole_and_is_reported(tmp_path):
    traced, plain = (
        record("a", "<think>hm</think>b", "<think></think>c"),
        record("a", "<think>hm</think>b", "c", line=2),
    )
    assert corpus_of(tmp_path, [traced, plain], template=OPENS_THINKING)[2] == {"context_differs_from_generation": [2]}
    opening = "<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n"
    for row in (traced, plain):
        prompt, *responses = texts_of(make_tokenizer(OPENS_THINKING), row)
        assert prompt == opening + "<think>" * (row is traced)
        assert [prompt + each for each in responses] == [f"{opening}{r['content']}<|im_end|>" for r in row.responses]


def test_what_a_template_leaves_out_is_reported(tmp_path):
    calling, with_system, with_reasoning = (record("a", "b", "c", line=line) for line in (1, 2, 3))
    calling.responses[0] |= CALL
    with_system.prompt.insert(0, said("system", "Be brief."))
    with_reasoning.responses[0]["reasoning_content"] = "Let me see."
    rows = [calling, with_system, with_reasoning, record("a", "<think>\nHm.\n</think>b", "c", line=4)]
    rows += [record("a", "b", "c", line=5, tools=CALL["tool_calls"]), record("a<|im_end|>", "b", "c", line=6)]
    forgetful = CHATML.replace("messages", "messages if m.role != 'system'").replace(
        "content", "content.split('</think>')[-1]"
    )
    assert corpus_of(tmp_path, rows, template=forgetful)[1:] == (
        {"tool_call_dropped_by_chat_template": [1]},
        {
            "system_dropped_by_chat_template": [2],
            "response_text_dropped_by_chat_template": [3, 4],
            "tools_dropped_by_chat_template": [5],
            "end_token_inside_text": [6],
        },
    )
    assert corpus_of(tmp_path, [calling], template=CALLS)[1:] == ({}, {})
    assert '"name": "add"' in texts_of(make_tokenizer(CALLS), calling)[1]


def test_a_row_cannot_replace_the_template():
    row = record("a", "b", "c", template_arguments={"chat_template": "hijacked", "tokenize": True, "mood": "calm"})
    assert texts_of(make_tokenizer("{{ mood }}" + CHATML), row)[0].startswith("calm<|im_start|>user")


def test_a_base_model_takes_raw_text_and_says_what_conversations_need():
    tokenizer = make_tokenizer(None)
    assert texts_of(tokenizer, record("It is", " four.", " five.", form="raw")) == [
        "It is",
        " four.<|im_end|>",
        " five.<|im_end|>",
    ]
    with pytest.raises(NoChatTemplateError, match="set chat_template"):
        texts_of(tokenizer, record("a", "b", "c"))


@pytest.mark.parametrize(
    ("template", "prompt", "response", "raw"),
    [
        (CHATML, "2+2?", "4", False),
        (CHATML, "It is", " 4", True),
        (CHATML, "Q: 2+2?\nA: ", "4", True),
        (None, "2+2?", "4", True),
    ],
)
def test_plain_strings_are_raw_text_where_they_continue_each_other(template, prompt, response, raw):
    assert looks_raw([record(prompt, response, "5", form="either")], ChatEncoder(make_tokenizer(template))) is raw


def test_rows_that_do_not_fit_are_cut_or_skipped_and_counted(tmp_path):
    long = "z " * 50
    rows = [
        ("a", "b", "c"),
        (long, "b", "c"),
        ("a", long, "c"),
        ("a", f"{long}b", f"{long}c"),
        ("no", "b", "c"),
        ("a", "b", "b "),
    ]
    template = "{{ raise_exception('not that') if messages[0].content == 'no' }}" + CHATML.replace(
        "content }}", "content | trim }}"
    )
    corpus, skipped, altered = corpus_of(tmp_path, rows, 32, template)
    assert skipped == {
        "prompt_exceeds_max_length": [2],
        "identical_within_max_length": [4],
        "refused_by_chat_template: not that": [5],
        "identical_after_chat_template": [6],
    }
    assert (altered, list(corpus.ordinals)) == ({"response_truncated": [3]}, [0, 2])
    assert corpus[1].lengths == [32 - len(corpus[1].prompt), 2]
    assert corpus_of(tmp_path, rows[2:3], cap=5)[0][0].lengths == [5, 2]


def test_each_objective_takes_the_responses_that_it_can_use(tmp_path):
    ranked = record("a", "b", "z " * 9 + "c", "z " * 9 + "d", "e", ranks=[0, 1, 2, 2])
    rows = [ranked, record("a", "b", label=True, line=2), record("a", "b", label=False, line=3)]

    def ranks(objective, **options):
        corpus, skipped, _ = corpus_of(tmp_path, rows, objective=objective, **options)
        return [corpus[index].ranks for index in range(len(corpus))], skipped

    assert ranks(DPO()) == ([(0, 1)], {"unpaired_needs_kto": [2, 3]})
    assert ranks(DPO(lists="all_pairs"))[0] == ranks(PlackettLuce())[0] == [(0, 1, 2, 2)]
    assert ranks(PlackettLuce(), cap=4)[0] == [(0, 1, 2)]
    assert ranks(KTO()) == ([(0, 1), (0,), (1,)], {})
    assert ranks(SFT()) == ([(0, 1), (0,)], {"undesirable": [3]})


@pytest.mark.parametrize("prompts", ["ab", "abc", "aaab", "abba"])
def test_ktos_baseline_never_pairs_a_prompt_with_an_answer_to_itself(tmp_path, prompts):
    corpus, *_ = corpus_of(tmp_path, [(prompt, f"{prompt}1", f"{prompt}2") for prompt in prompts])
    corpus.extend(corpus.mismatched(2048))
    for index, prompt in enumerate(prompts):
        mismatched = corpus[len(prompts) + index]
        assert np.array_equal(mismatched.prompt, corpus[index].prompt)
        assert make_tokenizer().decode(mismatched.responses[0].tolist())[0] in set(prompts) - {prompt}


@pytest.mark.parametrize("seed", [0, 1])
def test_the_split_keeps_each_prompt_on_one_side(tmp_path, seed):
    corpus, *_ = corpus_of(tmp_path, [(f"q{number % 20}", f"a{number}", "b") for number in range(600)])
    training, held_out = split_by_prompt(corpus, 0.25, seed)
    assert (len(training), len(held_out)) == (450, 150)
    assert not set(training % 20) & set(held_out % 20)
    assert set(held_out) != set(split_by_prompt(corpus, 0.25, seed + 1)[1])


@pytest.mark.parametrize(
    ("tokenizer", "text"),
    [(make_tokenizer(), "Größe 日本語 🙂 ok"), (sentencepiece(CHATML), "what is a good question")],
)
def test_tokens_spelled_one_by_one_make_up_their_text(tokenizer, text):
    encoder = ChatEncoder(tokenizer)
    tokens = encoder.tokenize([text])[0].tolist()
    assert "".join(tokenizer.decode([token]) for token in tokens) != text
    assert ("".join(encoder.spell(tokens)), len(encoder.spell(tokens))) == (text, len(tokens))
