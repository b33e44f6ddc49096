"""Turns a spec's names into who answers and who judges. Servers and files are spared torch's start-up."""

from pathlib import Path

from d2po_core.errors import InvalidSpecError
from d2po_core.generation.writers import FileWriter, ServerWriter, Writer
from d2po_core.judging.asks import Judge
from d2po_core.judging.judges import EndpointRewards, RewardJudge, ServerJudge
from d2po_core.judging.replies import Replies
from d2po_core.judging.server_client import ServerClient
from d2po_core.judging.servers import ServerKind
from d2po_core.scoring.files import read_answers
from d2po_core.specs.evaluation import JudgeChoice
from d2po_store import benchmarks
from d2po_store.layout import answers_key
from d2po_store.replies import StoredReplies
from workers.host import JobHost
from workers.runners.inputs import Origin


class Cast:
    def __init__(self, host: JobHost, max_cost: float | None) -> None:
        self.host = host
        self.replies = Replies(StoredReplies(host.attempt, host), host, max_cost)

    def server(self, name: str, field: str) -> Writer:
        return ServerWriter(self._client(ServerKind.JUDGE, name, field), self.host.job.id)

    def answers(self, answers_id: str, field: str) -> Writer:
        stored = self.host.attempt.read(lambda session: benchmarks.get_answers(session, answers_id))
        path = self.host.objects.download(answers_key(stored.id), self.host.scratch / stored.id)
        return FileWriter({"name": stored.name, "answers": stored.id}, read_answers(path), field)

    def judge(self, choice: JudgeChoice, field: str) -> Judge:
        if choice.server:
            return ServerJudge(self._client(ServerKind.JUDGE, choice.server, f"{field}.server"))
        if choice.scorer:
            return RewardJudge(EndpointRewards(self._client(ServerKind.SCORER, choice.scorer, f"{field}.scorer")))
        from workers.runners.local_models import local_judge

        return local_judge(self.host, choice, field)

    def held_out(self, origin: Origin | None, field: str) -> Path:
        if not (origin and "held_out" in origin.job.artifacts):
            raise InvalidSpecError("The job has left no held-out rows, so name a dataset.", field=field)
        return self.host.objects.download(
            origin.job.artifacts["held_out"], self.host.scratch / f"held-out-{origin.job.id}"
        )

    def _client(self, kind: ServerKind, name: str, field: str) -> ServerClient:
        return ServerClient(
            name, self.host.settings.server(kind, name, field), "/chat/completions" * (kind == ServerKind.JUDGE)
        )
