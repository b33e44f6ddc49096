"""Tokenises a job's records and decides which of them are held out."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from d2po_core.data.chat import ChatEncoder
from d2po_core.data.corpus import RESPONSES, Corpus
from d2po_core.data.records import Record, Tally, read_records
from d2po_core.engine.reference import Lengths
from d2po_core.errors import NoUsableRowsError
from d2po_core.host import Reporter
from d2po_core.objectives import needed_lengths, token_weights
from d2po_core.specs import TrainSpec
from d2po_core.training.schedule import Indices, Schedule, split_by_prompt

_NEGLIGIBLE_WEIGHT = 0.01


@dataclass(frozen=True)
class PreparedData:
    corpus: Corpus
    schedule: Schedule
    held_out: Indices
    held_out_file: Path
    training_needs: Lengths
    """Zero for examples that no update sees."""
    held_out_needs: Lengths
    """Held-out responses are scored uncut. Zero for the other examples."""
    largest_example: int
    longest_sequence: int
    report: dict[str, Any]

    def held_out_records(self) -> Iterator[Record]:
        wanted = {self.corpus.ordinals[index] for index in self.held_out}
        return (record for ordinal, record in enumerate(read_records(self.held_out_file)) if ordinal in wanted)


def prepare_data(
    spec: TrainSpec, encoder: ChatEncoder, records: Path, validation: Path | None, tokens_file: Path, reporter: Reporter
) -> PreparedData:
    corpus = Corpus(tokens_file, encoder, spec.training.max_length)
    report = _add(corpus, records, "dataset", reporter)
    if validation:
        training = np.arange(len(corpus))
        report["validation_dataset"] = _add(corpus, validation, "validation_dataset", reporter)
        held_out = np.arange(len(training), len(corpus))
        _warn_of_leaked_prompts(corpus, training, held_out, reporter)
    else:
        training, held_out = split_by_prompt(corpus, spec.training.validation_fraction, spec.training.seed)
    if spec.evaluations and not len(held_out):
        raise NoUsableRowsError(
            "All rows share one prompt, so none can be held out for evaluations. Give a validation_dataset.",
            field="dataset",
        )

    schedule = Schedule(training, spec.training)
    training_needs, held_out_needs = np.zeros((2, len(corpus), RESPONSES), np.int32)
    prompts = np.zeros(len(corpus), np.int32)
    for needs, indices in ((training_needs, schedule.visited()), (held_out_needs, held_out)):
        for index in indices:
            example = corpus[index]
            prompts[index] = len(example.prompt)
            needs[index] = example.lengths if needs is held_out_needs else needed_lengths(spec.objective, example)
    _warn_of_faint_pairs(spec, prompts[schedule.visited()], reporter)
    needs = training_needs + held_out_needs
    return PreparedData(
        corpus=corpus,
        schedule=schedule,
        held_out=held_out,
        held_out_file=validation or records,
        training_needs=training_needs,
        held_out_needs=held_out_needs,
        largest_example=int((prompts + training_needs.sum(1))[schedule.visited()].max()),
        longest_sequence=int((prompts + needs.max(1)).max()),
        report={"training_pairs": len(training), "held_out_pairs": len(held_out), **report},
    )


def _add(corpus: Corpus, records: Path, field: str, reporter: Reporter) -> dict[str, Any]:
    before = len(corpus)
    report = corpus.extend(read_records(records))
    if len(corpus) == before:
        raise NoUsableRowsError(
            f"No row of the {field} suits this model and a training.max_length of {corpus.max_length}: "
            f"{Tally(report['skipped'])}.",
            field=field,
            details=report,
        )
    for what, reasons in report.items():
        if reasons:
            reporter.event("warning", f"Rows of the {field} were {what}: {Tally(reasons)}.")
    return report


def _warn_of_leaked_prompts(corpus: Corpus, training: Indices, held_out: Indices, reporter: Reporter) -> None:
    prompts = {corpus.prompt_digest(index) for index in held_out}
    if leaked := {digest for index in training if (digest := corpus.prompt_digest(index)) in prompts}:
        reporter.event(
            "warning",
            f"{len(leaked)} of the validation_dataset's {len(prompts)} prompts are also trained on, "
            "so held-out results will look better than they are.",
        )


def _warn_of_faint_pairs(spec: TrainSpec, prompt_lengths: Lengths, reporter: Reporter) -> None:
    faint = sum(token_weights(spec.objective, length, 1)[0] < _NEGLIGIBLE_WEIGHT for length in prompt_lengths.tolist())
    if faint:
        reporter.event(
            "warning",
            f"Counting from the prompt leaves {faint} of {len(prompt_lengths)} pairs with under "
            f"{_NEGLIGIBLE_WEIGHT:.0%} of their weight. Raise objective.gamma, or set objective.origin to 'response'.",
        )
