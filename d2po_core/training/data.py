"""Tokenises a job's records, decides which are held out, and works out which tokens need computing."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from d2po_core.data.chat import ChatEncoder
from d2po_core.data.corpus import Corpus, Lengths
from d2po_core.data.records import Record, read_records
from d2po_core.data.tokenizing import Tokenizing
from d2po_core.errors import NoUsableRowsError
from d2po_core.host import Reporter
from d2po_core.objectives.weights import reaches
from d2po_core.specs import TrainSpec
from d2po_core.specs.objectives import KTO
from d2po_core.training.findings import Findings
from d2po_core.training.schedule import Indices, Schedule, split_by_prompt


@dataclass(frozen=True)
class RecordFile:
    path: Path
    stride: int = 1
    """A preview reads only every so many records of a large file."""

    def __iter__(self) -> Iterator[Record]:
        return read_records(self.path, self.stride)


@dataclass(frozen=True)
class PreparedData:
    corpus: Corpus
    examples: int
    """For KTO, the corpus goes on with as many mismatched ones."""
    schedule: Schedule
    held_out: Indices
    held_out_file: RecordFile
    training_needs: Lengths
    """Zero for examples that no update sees."""
    held_out_needs: Lengths
    """Held-out responses are scored uncut. Zero for the other examples."""
    largest_example: int
    longest_sequence: int
    report: dict[str, Any]

    def mismatched(self, index: int) -> int:
        return self.examples + index

    def held_out_records(self) -> Iterator[Record]:
        wanted = {self.corpus.ordinals[index] for index in self.held_out}
        return (record for ordinal, record in enumerate(self.held_out_file) if ordinal in wanted)


def prepare_data(
    spec: TrainSpec,
    encoder: ChatEncoder,
    records: RecordFile,
    validation: RecordFile | None,
    tokens_file: Path,
    reporter: Reporter,
) -> PreparedData:
    corpus, findings = Corpus(tokens_file), Findings(spec.objective)
    report = _add(corpus, spec, encoder, records, "dataset", reporter)
    if validation:
        training = np.arange(len(corpus))
        report["validation_dataset"] = _add(corpus, spec, encoder, validation, "validation_dataset", reporter)
        held_out = np.arange(len(training), len(corpus))
        findings.find_leaks(records.path, validation.path)
    else:
        training, held_out = split_by_prompt(corpus, spec.training.validation_fraction, spec.training.seed)
    examples = len(corpus)
    if spec.evaluates_held_out and not len(held_out):
        raise _one_prompt("none can be held out for evaluations. Give a validation_dataset")
    if isinstance(spec.objective, KTO):
        if all(corpus.prompt_digest(index) == corpus.prompt_digest(0) for index in range(examples)):
            raise _one_prompt("KTO has no other prompt's answer to take its baseline from")
        corpus.extend(corpus.mismatched(spec.training.max_length))

    schedule = Schedule(training, spec.training)
    training_needs, held_out_needs = corpus.no_lengths(), corpus.no_lengths()
    visited = np.zeros(examples, bool)
    visited[schedule.visited()] = True
    largest = longest = 0
    for needs, indices in ((training_needs, training), (held_out_needs, held_out)):
        for index in map(int, indices):
            example = corpus[index]
            lengths = example.lengths
            if needs is training_needs:
                findings.add(example, reach := reaches(spec.objective, example))
                if not visited[index]:
                    continue
                lengths = [each.needed for each in reach]
                largest = max(largest, len(example.prompt) + sum(lengths))
            needs[corpus.responses(index)] = lengths
            if len(corpus) > examples:
                needs[corpus.responses(examples + index)] = foreign = corpus[examples + index].lengths
                lengths = lengths + foreign
            longest = max(longest, len(example.prompt) + max(lengths))
    for code, message in findings.warnings():
        reporter.event("warning", message, code=code)
    return PreparedData(
        corpus=corpus,
        examples=examples,
        schedule=schedule,
        held_out=held_out,
        held_out_file=validation or records,
        training_needs=training_needs,
        held_out_needs=held_out_needs,
        largest_example=largest,
        longest_sequence=longest,
        report={"training_pairs": len(training), "held_out_pairs": len(held_out), **report, **findings.summary()},
    )


def _one_prompt(consequence: str) -> NoUsableRowsError:
    return NoUsableRowsError(f"All rows share one prompt, so {consequence}.", field="dataset")


def _add(
    corpus: Corpus, spec: TrainSpec, encoder: ChatEncoder, records: RecordFile, field: str, reporter: Reporter
) -> dict[str, Any]:
    before = len(corpus)
    tokenizing = Tokenizing(encoder, spec.objective, spec.training.max_length, spec.training.max_response_length)
    corpus.extend(tokenizing.entries(records))
    return tokenizing.conclude(len(corpus) - before, field, reporter)
