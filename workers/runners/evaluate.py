"""Evaluates a model, a checkpoint, a server or uploaded answers on one benchmark."""

import json
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from d2po_core.errors import InvalidSpecError
from d2po_core.evaluation import official
from d2po_core.evaluation.custom import run_custom
from d2po_core.evaluation.gates import check_gate
from d2po_core.evaluation.sitting import Result, Rows, Sitting
from d2po_core.generation.writers import FileWriter, ServerWriter, Writer
from d2po_core.judging.asks import Judge
from d2po_core.judging.judges import EndpointRewards, RewardJudge, ServerJudge
from d2po_core.judging.replies import Replies
from d2po_core.judging.server_client import ServerClient
from d2po_core.judging.servers import ServerKind
from d2po_core.scoring.files import read_answers
from d2po_core.specs import EvaluateSpec
from d2po_core.specs.evaluation import AlpacaEval, ArenaHard, Baseline, Capabilities, Custom, JudgeChoice, MtBench
from d2po_store import benchmarks, ledger
from d2po_store.outcomes import Outcome
from d2po_store.replies import StoredReplies
from workers.host import JobHost
from workers.runners.inputs import origin_of

if TYPE_CHECKING:
    from workers.runners.local_models import LocalModels


def run(host: JobHost) -> Outcome:
    host.progress("fetching")
    job = _Evaluation(host, EvaluateSpec.model_validate(host.job.spec))
    result, rows = job.run()
    evaluation = job.spec.evaluation
    result = {"benchmark": evaluation.benchmark, **result, "gate": check_gate(evaluation, result)}
    for warning in result["warnings"]:
        host.event("warning", warning)
    key = host.attempt.key("verdicts.jsonl")
    host.objects.put(key, "".join(json.dumps(row) + "\n" for row in rows).encode())
    files = host.objects.put_folder(host.attempt.key("files"), job.exports)
    return Outcome(
        ending="finished", result=json.loads(json.dumps(result)), artifacts={"verdicts": key, "files": files}
    )


class _Evaluation:
    """Turns the spec's names into who answers, who judges, and on what."""

    def __init__(self, host: JobHost, spec: EvaluateSpec) -> None:
        self.host, self.spec = host, spec
        self.origin = origin_of(host, spec.model)
        self.exports = host.scratch / "files"
        self.exports.mkdir()
        max_cost = getattr(spec.evaluation, "max_cost", None)
        self.replies = Replies(StoredReplies(host.attempt, host), host, max_cost)

    @cached_property
    def local(self) -> "LocalModels":
        from workers.runners.local_models import LocalModels  # servers and files are spared torch's start-up

        return LocalModels(self.host, self.spec, self.origin)

    def run(self) -> tuple[Result, Rows]:
        evaluation = self.spec.evaluation
        if isinstance(evaluation, Capabilities):
            return self.local.check_capabilities(evaluation, self.replies), []
        prompts = self._prompts(evaluation) if isinstance(evaluation, Custom) else None
        writer = self.local.subject(prompts) if self.spec.model else self._remote(self.spec, "")
        fetch = partial(benchmarks.fetch_asset, self.host.attempt.store, folder=self.host.scratch)
        sitting = Sitting(evaluation, writer, self._judge(evaluation.judge), self.replies, fetch, self.exports)
        if isinstance(evaluation, MtBench):
            return official.run_mt_bench(sitting, evaluation)
        if (given := evaluation.baseline) and given.model:
            sitting.baseline = self.local.rival(given.model, "evaluation.baseline.model")
        elif given:
            sitting.baseline = self._remote(given, "evaluation.baseline.")
        if isinstance(evaluation, AlpacaEval):
            return official.run_alpaca_eval(sitting, evaluation)
        if isinstance(evaluation, ArenaHard):
            pool = {job_id: self._earlier(job_id) for job_id in evaluation.style_pool}
            return official.run_arena_hard(sitting, evaluation, pool)
        assert prompts is not None
        sitting.baseline = sitting.baseline or self.local.start()
        return run_custom(sitting, evaluation, prompts)

    def _remote(self, given: EvaluateSpec | Baseline, prefix: str) -> Writer:
        if given.server:
            return ServerWriter(self._client(ServerKind.JUDGE, given.server, f"{prefix}server"), self.host.job.id)
        stored = self.host.attempt.read(lambda session: benchmarks.get_answers(session, str(given.answers)))
        path = self.host.objects.download(benchmarks.answers_key(stored.id), self.host.scratch / stored.id)
        return FileWriter({"name": stored.name, "answers": stored.id}, read_answers(path), f"{prefix}answers")

    def _judge(self, choice: JudgeChoice) -> Judge:
        if choice.server:
            return ServerJudge(self._client(ServerKind.JUDGE, choice.server, "evaluation.judge.server"))
        if choice.scorer:
            return RewardJudge(
                EndpointRewards(self._client(ServerKind.SCORER, choice.scorer, "evaluation.judge.scorer"))
            )
        return self.local.judge(choice)

    def _client(self, kind: ServerKind, name: str, field: str) -> ServerClient:
        return ServerClient(
            name, self.host.settings.server(kind, name, field), "/chat/completions" * (kind == ServerKind.JUDGE)
        )

    def _prompts(self, evaluation: Custom) -> Path:
        if evaluation.prompts:
            return self.host.fetch_records(evaluation.prompts)
        if not (self.origin and "held_out" in self.origin.job.artifacts):
            raise InvalidSpecError("The job has left no held-out rows, so name a dataset.", field="evaluation.prompts")
        return self.host.objects.download(self.origin.job.artifacts["held_out"], self.host.scratch / "held-out")

    def _earlier(self, job_id: str) -> tuple[Result, Rows]:
        job = self.host.attempt.read(lambda session: ledger.get_job(session, job_id))
        path = self.host.objects.download(job.artifacts["verdicts"], self.host.scratch / job.id)
        return job.result or {}, list(map(json.loads, path.read_bytes().splitlines()))
