"""Evaluates a model, a checkpoint, a server or uploaded answers on one benchmark."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from d2po_core.evaluation.alpaca_eval import run_alpaca_eval
from d2po_core.evaluation.arena_hard import run_arena_hard
from d2po_core.evaluation.custom import run_custom
from d2po_core.evaluation.gates import check_gate
from d2po_core.evaluation.mt_bench import run_mt_bench
from d2po_core.evaluation.sitting import Result, Rows, Sitting
from d2po_core.generation.writers import Writer
from d2po_core.ranking.ballots import as_entrant, ballot_box, ballots_of_evaluation
from d2po_core.specs import EvaluateSpec
from d2po_core.specs.evaluation import AlpacaEval, ArenaHard, Baseline, Capabilities, Custom, MtBench
from d2po_store import benchmarks, ledger
from d2po_store.outcomes import Outcome
from workers.host import JobHost
from workers.runners.cast import Cast
from workers.runners.inputs import origin_of

if TYPE_CHECKING:
    from d2po_core.generation.model_writer import ModelWriter


def run(host: JobHost) -> Outcome:
    host.progress("fetching")
    job = _Evaluation(host, EvaluateSpec.model_validate(host.job.spec))
    result, rows = job.run()
    evaluation = job.spec.evaluation
    result = {"benchmark": evaluation.benchmark, **result, "gate": check_gate(evaluation, result)}
    box = _ballot_box(evaluation, result, rows) if isinstance(evaluation, Custom | AlpacaEval | ArenaHard) else None
    key = host.attempt.key("verdicts.jsonl")
    host.objects.put(key, "".join(json.dumps(row) + "\n" for row in rows).encode())
    return host.finished(result, artifacts={"verdicts": key}, ballot_box=box)


def _ballot_box(evaluation: Custom | AlpacaEval | ArenaHard, result: Result, rows: Rows) -> dict[str, Any]:
    prompt_set: tuple[str, str] = evaluation.benchmark, evaluation.benchmark
    if isinstance(evaluation, Custom):
        prompt_set = evaluation.prompts or "held-out rows", result["prompt_set"]
    entrants = [as_entrant(result[side], evaluation) for side in ("model", "baseline")]
    return ballot_box(
        result["judge"], getattr(evaluation, "rubric", None), prompt_set, entrants, ballots_of_evaluation(rows)
    )


class _Evaluation:
    def __init__(self, host: JobHost, spec: EvaluateSpec) -> None:
        self.host, self.spec = host, spec
        self.origin = origin_of(host, spec.model)
        self.cast = Cast(host, getattr(spec.evaluation, "max_cost", None))

    def run(self) -> tuple[Result, Rows]:
        evaluation, host = self.spec.evaluation, self.host
        if isinstance(evaluation, Capabilities):
            from d2po_core.evaluation.capabilities import CapabilityChecks

            model, start = self._local(None)
            base = self._rival(evaluation.base_model, "evaluation.base_model") if evaluation.base_model else start()
            checks = CapabilityChecks(evaluation, host.settings.task_folders, self.cast.replies, host.job.id)
            return checks.run(model, base), []
        prompts = self._prompts(evaluation) if isinstance(evaluation, Custom) else None
        writer: Writer
        writer, start = self._local(prompts) if self.spec.model else (self._remote(self.spec, ""), lambda: None)
        fetch = partial(benchmarks.fetch_asset, host.attempt.store, folder=host.scratch)
        judge = self.cast.judge(evaluation.judge, "evaluation.judge")
        sitting = Sitting(evaluation, writer, judge, self.cast.replies, fetch, host.files)
        if isinstance(evaluation, MtBench):
            return run_mt_bench(sitting, evaluation)
        if (given := evaluation.baseline) and given.model:
            sitting.baseline = self._rival(given.model, "evaluation.baseline.model")
        elif given:
            sitting.baseline = self._remote(given, "evaluation.baseline.")
        if isinstance(evaluation, AlpacaEval):
            return run_alpaca_eval(sitting, evaluation)
        if isinstance(evaluation, ArenaHard):
            return run_arena_hard(sitting, evaluation, {each: self._earlier(each) for each in evaluation.style_pool})
        assert prompts is not None
        sitting.baseline = sitting.baseline or start()
        return run_custom(sitting, evaluation, prompts)

    def _local(self, prompts: Path | None) -> tuple["ModelWriter", Callable[[], "ModelWriter | None"]]:
        """The model, and a way to get it as it was before training, if that is known."""
        from workers.runners.local_models import before_training, local_writer

        are_held_out = not getattr(self.spec.evaluation, "prompts", None)
        self.spec, writer = local_writer(
            self.host, self.spec, str(self.spec.model), "model", prompts, are_held_out=are_held_out
        )
        self.host.resolved(self.spec.model_dump(mode="json"))
        return writer, lambda: before_training(self.host, writer, self.origin) if self.origin else None

    def _rival(self, name: str, field: str) -> "ModelWriter":
        from workers.runners.local_models import rival

        return rival(self.host, self.spec, name, field)

    def _remote(self, given: EvaluateSpec | Baseline, prefix: str) -> Writer:
        if given.server:
            return self.cast.server(given.server, f"{prefix}server")
        return self.cast.answers(str(given.answers), f"{prefix}answers")

    def _prompts(self, evaluation: Custom) -> Path:
        if evaluation.prompts:
            return self.host.fetch_records(evaluation.prompts)
        return self.cast.held_out(self.origin, "evaluation.prompts")

    def _earlier(self, job_id: str) -> tuple[Result, Rows]:
        job = self.host.attempt.read(lambda session: ledger.get_job(session, job_id))
        return job.result or {}, self.host.fetch_verdicts(job)
