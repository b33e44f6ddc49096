"""Tokenises a job's records, decides which are held out, and works out which tokens need computing."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from d2po_core.data.chat import ChatEncoder
from d2po_core.data.corpus import Corpus, Lengths
from d2po_core.data.records import Record, read_records
from d2po_core.data.tokenizing import Tokenizing, report_rows
from d2po_core.errors import NoUsableRowsError
from d2po_core.host import Reporter
from d2po_core.objectives.weights import reaches
from d2po_core.specs import TrainSpec
from d2po_core.specs.objectives import KTO
from d2po_core.training.findings import Findings
from d2po_core.training.schedule import Indices, Schedule, split_by_prompt
from d2po_core.training.token_cache import TokenCache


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

    def also_serving(self, other: "PreparedData", *, needs_reference: bool) -> Self:
        """With the needs of another run on the same corpus, which may hold out other pairs."""
        whole = np.maximum(self.held_out_needs, other.held_out_needs)
        cut = np.maximum(self.training_needs, other.training_needs * needs_reference)
        return replace(
            self,
            training_needs=np.where(whole, 0, cut),
            held_out_needs=whole,
            largest_example=max(self.largest_example, other.largest_example),
            longest_sequence=max(self.longest_sequence, other.longest_sequence),
        )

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
    cache: TokenCache | None = None,
) -> PreparedData:
    corpus, findings = Corpus(tokens_file), Findings(spec.objective)
    files = {"dataset": records} | ({"validation_dataset": validation} if validation else {})
    if not (counts := cache and cache.fetch(corpus)):
        counts = {field: _add(corpus, spec, encoder, file, field) for field, file in files.items()}
        if cache:
            cache.keep(corpus, counts)
    for field, (_, reasons) in counts.items():
        report_rows(reasons, field, reporter)
    report = counts["dataset"][1]
    if validation:
        report["validation_dataset"] = counts["validation_dataset"][1]
        training, held_out = np.split(np.arange(len(corpus)), [counts["dataset"][0]])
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
    corpus: Corpus, spec: TrainSpec, encoder: ChatEncoder, records: RecordFile, field: str
) -> tuple[int, dict[str, Any]]:
    """How many examples it adds, and what became of the other rows."""
    before = len(corpus)
    tokenizing = Tokenizing(encoder, spec.objective, spec.training.max_length, spec.training.max_response_length)
    corpus.extend(tokenizing.entries(records))
    return len(corpus) - before, tokenizing.conclude(len(corpus) - before, field)
