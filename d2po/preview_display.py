"""A preview as text for people. On a terminal, each token is shaded by its weight."""

from rich.console import Console
from rich.text import Text

from d2po.display import describe_rows, printable
from d2po_store.views.diagnostics import Preview, SampleResponse

_PROMPT_END_CHARACTERS = 600
_WEIGHT_EVERY = 25


def show_preview(preview: Preview) -> None:
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    for sample in preview.samples:
        prompt = "".join(token.text for token in sample.prompt)
        console.print(f"Line {sample.line}: a prompt of {len(sample.prompt)} tokens, not scored", style="bold")
        console.print(printable("…" * (len(prompt) > _PROMPT_END_CHARACTERS) + prompt[-_PROMPT_END_CHARACTERS:]))
        for response in sample.responses:
            computed = sum(token.computed for token in response.tokens)
            side = f"Rejected (rank {response.rank})" if response.rank else "Chosen"
            console.print(f"{side}: {computed} of {len(response.tokens)} tokens computed, ⟨weight⟩", style="bold")
            console.print(_shaded(response))
        console.print()
    console.print(printable("\n".join(_summary(preview))))


def _shaded(response: SampleResponse) -> Text:
    text, heaviest = Text(), max(token.weight for token in response.tokens) or 1
    for position, token in enumerate(response.tokens):
        was_computed = position == 0 or response.tokens[position - 1].computed
        if token.computed and position % _WEIGHT_EVERY == 0:
            text.append(f"⟨{token.weight:.2g}⟩", "dim")
        elif was_computed and not token.computed:
            text.append("⟨not computed from here⟩", "bold")
        fade = round(170 * token.weight / heaviest)
        style = f"black on rgb(255,{255 - fade // 2},{255 - fade})" if token.computed else "dim"
        text.append(printable(token.text), style)
    return text


def _summary(preview: Preview) -> list[str]:
    data, tokens, memory = preview.data, preview.tokens, preview.memory
    sampled = f" An even sample of {preview.rows_examined:,} was examined." * (preview.rows_examined < preview.rows)
    lines = [f"{preview.rows:,} rows.{sampled} {data.training_pairs:,} train and {data.held_out_pairs:,} are held out."]
    lines += describe_rows("skipped", data.skipped) + describe_rows("altered", data.altered)
    if bias := data.length_bias:
        lines.append(
            f"Length: the chosen response is longer in {bias.chosen_longer_share:.0%} of the pairs "
            f"({bias.mean_chosen_tokens:.0f} tokens against {bias.mean_rejected_tokens:.0f})."
        )
    lines += [
        f"Decay: {data.faint_share:.0%} of the pairs have almost no weight, "
        f"and in {data.endings_missed_share:.0%} it ends before a response does.",
        f"Work: {preview.steps:,} updates of {preview.resolved_spec['training']['batch_size']}, "
        f"{tokens.training:,} training tokens ({tokens.spared:,} spared) and {tokens.reference:,} for the reference.",
        f"Memory: about {memory.usual_bytes / 2**30:.1f} GiB on each of {memory.devices} {memory.device} device(s), "
        f"and at least {memory.least_bytes / 2**30:.1f} GiB.",
    ]
    return lines + [f"Warning: {warning.message}" for warning in preview.warnings]
