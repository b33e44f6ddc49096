"""A project of a given size that has one of everything, for the tours to go through."""

import json
import shutil
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

from sqlalchemy import select

from d2po_store.tables import BallotBoxRow, EventRow, JobRow, LogRow, VoteRow
from tests.support.deployments import Deployment
from tests.support.ledger import copy_job, multiply
from tests.support.tiny import write_rows

BUCKET = "lake"
JUDGE = "likes-short"
_NOWHERE = {"resources": {"pool": "nowhere"}}
_TRAINING = {"max_steps": 2, "batch_size": 4, "checkpoint_every": 1, "validation_fraction": 0}


@dataclass(frozen=True)
class Size:
    jobs: int
    queued: int
    steps: int
    """Updates, log lines and events of one job."""
    rows: int
    prompts: int
    """Of an evaluation, each with a vote."""
    evaluations: int
    """On one leaderboard."""
    sweeps: int
    """In a pipeline, with four times as many runs each."""


SMALL = Size(jobs=10, queued=2, steps=100, rows=200, prompts=50, evaluations=1, sweeps=1)


@dataclass
class Project:
    """The operator's, under quotas. Its service needs the bucket and the judge above."""

    service: Deployment
    model: Path
    hook_url: str
    size: Size

    def fill(self, pairs):
        client, size = self.service.client, self.size
        client.set_project("default", max_stored_bytes=2**60, max_queued_jobs=10**6)
        self._write_files(list(client.rows(client.upload(pairs).id)))
        self.webhook = client.add_webhook(self.hook_url, ["dataset.ready"]).id
        self.dataset = client.upload(self.pairs).id
        spec = {"model": str(self.model), "dataset": self.dataset, "training": _TRAINING}
        self.job, self.preview = self._run(spec).id, client.preview(spec).id
        self.analysis = self._run({"kind": "analyze", "model": self.job, "max_pairs": 50}).id
        evaluation = self._evaluate()
        self.evaluation, self.board = evaluation.id, evaluation.result["leaderboard"]
        self.delivery = next(client.deliveries(self.webhook)).id

        self.spec = spec | _NOWHERE
        sweep = self.spec | {"kind": "sweep", "grid": {"training.seed": list(range(4 * size.sweeps))}}
        self.steps = {f"sweep{number}": sweep | {"model": "step:start"} for number in range(size.sweeps)}
        self.steps["start"] = self.spec
        self.spec_file, self.pipeline_file = self.service.folder / "spec.json", self.service.folder / "pipeline.json"
        self.pipeline_file.write_text(json.dumps({"steps": self.steps}))
        self.spec_file.write_text(json.dumps(self.spec))
        self._grow(client.submit(self.spec).id)
        return self

    def _write_files(self, records):
        folder = self.service.folder
        rows = [
            {"prompt": f"{n}. {row.prompt[-1]['content']}", "chosen": row.responses[0], "rejected": row.responses[-1]}
            for n, row in zip(range(self.size.rows), cycle(records))
        ]
        asked = rows[: self.size.prompts]
        self.pairs, self.prompts = write_rows(folder / "pairs.jsonl", rows), write_rows(folder / "prompts.jsonl", asked)
        self.answers, self.rivals = (
            write_rows(folder / side, [{"instruction": row["prompt"], "output": row[side]["content"]} for row in asked])
            for side in ("chosen", "rejected")
        )
        (folder / "assets").mkdir()
        questions = [{"uid": number, "prompt": row["prompt"]} for number, row in enumerate(asked)]
        self.asset = write_rows(folder / "assets" / "question.jsonl", questions)
        games = ([{"score": "A>B"}, {"score": "A=B"}], [{"score": "B>A"}, {"score": "A>B"}])
        judged = [question | {"games": own} for question, own in zip(questions, cycle(games))]
        self.judgments = write_rows(folder / "judgments.jsonl", judged)
        self.template = folder / "template.jinja"
        self.template.write_text("{{ messages }}")

        shutil.copytree(self.model, folder / "for-the-bucket" / "model")
        shutil.copyfile(self.pairs, folder / "for-the-bucket" / "pairs.jsonl")
        bucket = self.service.objects(json.loads(self.service.environment["D2PO_BUCKETS"])[BUCKET])
        bucket.put_folder("tour", folder / "for-the-bucket")

    def _run(self, spec):
        job = self.service.client.wait(self.service.client.submit(spec).id, timeout=600)
        assert job.status == "succeeded", job.error
        return job

    def _evaluate(self):
        client = self.service.client
        evaluation = {
            "judge": {"server": JUDGE},
            "prompts": client.upload(self.prompts, prompts_only=True).id,
            "max_prompts": None,
            "baseline": {"answers": client.upload_answers(self.rivals).id},
        }
        return self._run(
            {"kind": "evaluate", "answers": client.upload_answers(self.answers).id, "evaluation": evaluation}
        )

    def _grow(self, queued):
        """With copies of what the real jobs left, since running that many would take days."""
        store, size = self.service.store(), self.size
        multiply(store, self.job, jobs=size.jobs, steps=size.steps)
        with store.write() as session:
            copy_job(session, queued, size.queued)
            own, lines = {"job_id": self.job}, [f"Line {number}." for number in range(size.steps)]
            session.execute(LogRow.__table__.insert(), [own | {"attempt": 1, "line": line} for line in lines])
            events = [own | {"kind": "checkpoint", "message": line, "data": {}} for line in lines]
            session.execute(EventRow.__table__.insert(), events)
            vote = {"job_id": self.evaluation, "reviewer": "earlier", "judges_outcome": 1}
            session.execute(
                VoteRow.__table__.insert(), [vote | {"item": n, "outcome": n % 2} for n in range(size.prompts)]
            )
            box = session.execute(select(BallotBoxRow.__table__).filter_by(job_id=self.evaluation)).mappings().one()
            copies = session.scalars(select(JobRow.id).order_by(JobRow.id).limit(size.evaluations - 1)).all()
            for number, copy in enumerate(copies):
                entrants = [{"name": f"model {number}", "key": str(number)}, box["entrants"][1]]
                session.add(BallotBoxRow(**dict(box) | {"job_id": copy, "entrants": entrants}))
        store.engine.dispose()
