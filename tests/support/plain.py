"""The paper's equation, on padded batches and transformers' eager attention. Shares no code with d2po."""

import torch
from transformers import AutoModelForCausalLM


def load_plain(folder, dtype=torch.float64):
    options = {"dtype": dtype, "attn_implementation": "eager", "experts_implementation": "eager"}
    return AutoModelForCausalLM.from_pretrained(folder, **options).eval()


def token_scores(model, sequences):
    """`sequences` are (prompt, response). Returns log-probabilities and their t, which is -1 off the response."""
    width = max(len(prompt) + len(response) for prompt, response in sequences)
    tokens = torch.zeros(len(sequences), width, dtype=torch.long)
    place = torch.full_like(tokens, -1)
    for row, (prompt, response) in enumerate(sequences):
        end = len(prompt) + len(response)
        tokens[row, :end] = torch.tensor([*prompt, *response])
        place[row, len(prompt) : end] = torch.arange(len(response))
    # The padding is on the right, where no earlier token can see it.
    logits = model(input_ids=tokens, attention_mask=torch.ones_like(tokens)).logits[:, :-1]
    return logits.log_softmax(-1).gather(2, tokens[:, 1:, None]).squeeze(2), place[:, 1:]


def d2po_loss(policy, reference, examples, gamma, beta, origin="response"):
    sums = []
    for side in (0, 1):
        sequences = [(example.prompt.tolist(), example.responses[side].tolist()) for example in examples]
        ratios, t = token_scores(policy, sequences)
        if reference is not None:
            with torch.no_grad():
                reference_scores = token_scores(reference, sequences)[0]
            ratios = ratios - reference_scores
        start = torch.tensor([[len(prompt) if origin == "prompt" else 0] for prompt, _ in sequences])
        sums.append((ratios * gamma ** (t + start).double() * (t >= 0)).sum(1))
    return -torch.log(torch.sigmoid(beta * (sums[0] - sums[1]))).mean()


def mean_scores(model, tokenizer, records):
    """Mean token log-probability of each record's responses under a ChatML template. Shape: (records, 2)."""
    means = []
    for record in records:
        opening = tokenizer.apply_chat_template(record.prompt, add_generation_prompt=True, tokenize=False)
        texts = [opening, *(response["content"] + "<|im_end|>" for response in record.responses)]
        prompt, *responses = tokenizer(texts, add_special_tokens=False)["input_ids"]
        with torch.no_grad():
            scores, t = token_scores(model, [(prompt, response) for response in responses])
        means.append((scores * (t >= 0)).sum(1) / (t >= 0).sum(1))
    return torch.stack(means)
