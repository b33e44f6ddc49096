"""Chat templates that every service has, for models that come without one."""

BUILT_IN_TEMPLATES = {
    # Needs no special token but the tokenizer's own, so it suits any base model.
    "plain": (
        "{{ bos_token or '' }}{% for message in messages %}{{ message.role | capitalize }}:\n{{ message.content }}"
        "{{ eos_token if message.role == 'assistant' }}{{ '\\n\\n' }}{% endfor %}"
        "{{ 'Assistant:\\n' if add_generation_prompt }}"
    ),
    "chatml": (
        "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
        "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"
    ),
}
