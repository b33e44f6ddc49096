"""Injects faults into a deployment of real processes while jobs train, and then checks that none of them was harmed."""

import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

import psutil
import pytest
import redis

from d2po_core.checksums import checksum
from d2po_store.models import PAPERS
from d2po_store.tables import CheckpointRow, JobRow, SeatRow
from d2po_store.views.jobs import Queue, Status
from d2po_store.wakeups import WAKE_TASK, Wakeups
from tests.support import servers
from tests.support.deployments import Deployment, production_settings
from tests.support.receiver import receiver
from tests.support.relay import relay
from tests.support.servers import is_alive, wait_for
from tests.support.tiny import EXAMPLE_DATA

LEASE_SECONDS = 3
_TRAINING = {"max_steps": 160, "batch_size": 4, "learning_rate": 1e-4, "precision": "fp32", "checkpoint_every": 10}
_EVERYWHERE = [
    *("kill_runner", "kill_worker", "kill_everything", "terminate_worker", "terminate_without_grace", "freeze_worker"),
    *("duplicate_messages", "race_cancel", "pause", "fill_disk"),
]
_PRODUCTION = ["kill_api", "flush_redis", "stop_redis", "freeze_redis", "restart_postgres", "cut_off_storage"]


def fault_names(kind):
    return _EVERYWHERE + (_PRODUCTION if kind == "production" else ["lock_sqlite"])


@contextmanager
def small_disk(folder):
    """A file system of its own that can be filled. Mounting one needs root."""
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1g", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("a small disk cannot be mounted")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def ordeal(kind, folder, model, s3, seed):
    """`s3` are the AWS_* variables of a production deployment."""
    with ExitStack() as stack:
        disk, parts = stack.enter_context(small_disk(folder / "data")), {}
        (disk / "scratch").mkdir()
        settings = {
            "D2PO_MODEL_ROOTS": str(model),
            "D2PO_LEASE_SECONDS": str(LEASE_SECONDS),
            "D2PO_MAX_CRASHES": "1000",  # these faults come faster than checkpoints
            "D2PO_SCRATCH_DIR": str(disk / "scratch"),
            "OMP_NUM_THREADS": "1",
            "CUDA_VISIBLE_DEVICES": "",
        }
        if kind == "production":
            started = {
                "postgres": servers.postgres(),
                "redis": servers.redis_server(),
                "s3": relay(s3["AWS_ENDPOINT_URL"]),
            }
            parts = {name: stack.enter_context(server) for name, server in started.items()}
            relayed = s3 | {"AWS_ENDPOINT_URL": parts["s3"].url}
            settings |= production_settings(parts["postgres"], parts["redis"], relayed)
        service = stack.enter_context(Deployment(folder, settings, embedded=kind == "embedded"))
        yield Ordeal(service, parts, disk, model, stack.enter_context(receiver()), seed)


class Ordeal:
    def __init__(self, service, parts, disk, model, hooks, seed):
        self.service, self.parts, self.disk, self.hooks = service, parts, disk, hooks
        self.client, self.random = service.client, random.Random(seed)
        self.spec = {"model": str(model), "dataset": self.client.upload(EXAMPLE_DATA).id, "training": _TRAINING}
        self.unbroken = self.client.wait(self.client.submit(self.spec).id, timeout=300)
        self.client.add_webhook(hooks.url, ["job.succeeded", "job.failed", "job.cancelled"])
        self.accepted, self.cancelled, self.slowest_submission = [], set(), 0.0

    def inject(self, name, *, mid_training):
        """Otherwise it strikes whatever is going on, such as a start-up or the recovery from the fault before."""
        while len(self._unfinished()) < 2:
            self._submit()
        if mid_training:
            wait_for(self._training, "a job to train", 180)
        time.sleep(self.random.uniform(0, 0.8))
        getattr(self, name)()

    def kill_runner(self):
        self._signal(self._runners(), signal.SIGKILL)

    def kill_worker(self):
        orphans = self._runners()
        self.service.kill(self.service.worker)
        wait_for(lambda: not any(map(is_alive, orphans)), "the job's processes to end with their worker", 30)
        self._restart_worker()

    def kill_api(self):
        with ThreadPoolExecutor(1) as pool:
            racing = pool.submit(self._submit)
            time.sleep(self.random.uniform(0, 0.02))
            self.service.kill(self.service.api)
            self.service.start_api()
            racing.result()

    def kill_everything(self):
        self._signal([self.service.worker, *self._runners()], signal.SIGKILL)
        self.service.worker.wait()
        if self.parts:
            self.service.kill(self.service.api)
            self.parts["redis"].stop()
            self.parts["postgres"].process.send_signal(signal.SIGQUIT)  # no clean shutdown: it recovers from its log
            self.parts["postgres"].process.wait()
            self.parts["postgres"].start()
            self.parts["redis"].start()
            self.service.start_api()
        self._restart_worker()

    def terminate_worker(self):
        """As systemd does it, to every process."""
        job = self._training()
        self._signal([self.service.worker, *self._runners()], signal.SIGTERM)
        assert self.service.worker.wait(120) in (0, -signal.SIGTERM)
        self._restart_worker()
        self._check_no_crash(job)

    def terminate_without_grace(self):
        """A pre-emption that leaves no time for a checkpoint."""
        job, store = self._training(), self.service.store()
        with store.write() as session:  # or a runner could be frozen with SQLite's only write lock
            session.connection()
            self._signal(frozen := self._runners(), signal.SIGSTOP)
        self.service.worker.terminate()

        def has_noticed():
            with store.read() as session:
                return not job or all(seat.is_leaving for seat in session.query(SeatRow).filter_by(job_id=job.id))

        wait_for(has_noticed, "the worker to withdraw", 30)
        store.engine.dispose()
        self._signal([self.service.worker, *frozen], signal.SIGKILL)
        self.service.worker.wait()
        self._restart_worker()
        self._check_no_crash(job)

    def freeze_worker(self):
        """With its job or without. In production another worker takes over meanwhile."""
        frozen = [self.service.worker, *self._runners() * (self.random.random() < 0.5)]
        self._signal(frozen, signal.SIGSTOP)
        rival = self.parts and self.service.spawn("worker")
        time.sleep(LEASE_SECONDS + 2)
        self._signal(frozen, signal.SIGCONT)
        if rival:
            time.sleep(self.random.uniform(0, 2))
            rival.terminate()
            rival.wait(120)

    def duplicate_messages(self):
        wakeups = Wakeups(self.parts["redis"].url if self.parts else f"sqla+sqlite:///{self.disk}/broker.db")
        for queue in [*Queue] * 10:
            wakeups.celery.send_task(WAKE_TASK, queue=queue.value)
        wakeups.celery.close()

    def race_cancel(self):
        job = wait_for(self._training, "a job to train", 180)
        wait_for(lambda: self.client.job(job.id).phase != "training", "its last update")
        time.sleep(self.random.uniform(0, 0.4))
        if self.service.http.post(f"/jobs/{job.id}/cancel").is_success:
            self.cancelled.add(job.id)

    def pause(self):
        job = self._unfinished()[-1]
        if self.service.http.post(f"/jobs/{job.id}/pause").is_success:
            wait_for(lambda: self.client.job(job.id).status != "running", "the job to pause")
            self.service.http.post(f"/jobs/{job.id}/resume")

    def fill_disk(self):
        """In the embedded deployment, the database and the objects are on it too."""
        filler, until = self.disk / "filler", time.monotonic() + self.random.uniform(1, LEASE_SECONDS + 1)
        with filler.open("wb", buffering=0) as file:
            while time.monotonic() < until:
                with suppress(OSError):
                    os.posix_fallocate(file.fileno(), 0, filler.stat().st_size + shutil.disk_usage(self.disk).free)
                time.sleep(0.01)
        filler.unlink()

    def flush_redis(self):
        self._submit()
        redis.from_url(self.parts["redis"].url).flushall()

    def stop_redis(self):
        self.parts["redis"].stop()
        self._submit(timed=True)
        time.sleep(self.random.uniform(0, LEASE_SECONDS + 1))
        self.parts["redis"].start()

    def freeze_redis(self):
        self.parts["redis"].process.send_signal(signal.SIGSTOP)
        self._submit(timed=True)
        time.sleep(self.random.uniform(0, LEASE_SECONDS + 1))
        self.parts["redis"].process.send_signal(signal.SIGCONT)

    def restart_postgres(self):
        self.parts["postgres"].stop()
        assert self.service.http.get(f"/jobs/{self.unbroken.id}").status_code == 503
        time.sleep(self.random.uniform(0, LEASE_SECONDS + 1))
        self.parts["postgres"].start()

    def lock_sqlite(self):
        with closing(sqlite3.connect(self.disk / "d2po.db", timeout=60)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            time.sleep(self.random.uniform(1, LEASE_SECONDS + 1))

    def cut_off_storage(self):
        """Checkpoints follow one another so closely that one is always under way."""
        self.parts["s3"].is_down = True
        time.sleep(self.random.uniform(2, 5))
        self.parts["s3"].is_down = False

    def verify(self):
        """Let the jobs end, check them, and return what happened."""
        jobs = [self.client.wait(job_id, timeout=900) for job_id in self.accepted]
        assert {job.id for job in self.client.jobs()} == {self.unbroken.id, *self.accepted}
        expected, resumptions = self._outcome(self.unbroken), 0
        for job in jobs:
            events = list(self.client.events(job.id))
            endings = [each.data["status"] for each in events if Status(each.data.get("status", "queued")).has_ended]
            assert endings == [job.status] == ["cancelled" if job.id in self.cancelled else "succeeded"], job
            assert job.has_model == (job.status == "succeeded")
            assert job.status == "cancelled" or self._outcome(job) == expected, job.id
            resumptions += sum(event.kind == "resumed" for event in events)
        wait_for(lambda: self._announced().keys() == set(self.accepted), "the webhooks", 120)
        assert all(len(ids) == 1 for ids in self._announced().values())
        wait_for(
            lambda: not self._runners() and not any((self.disk / "scratch").iterdir()),
            "processes and scratch to go",
            30,
        )
        wait_for(lambda: 'backlog{chore="trash"} 0' in self.client.prometheus(), "the trash to be emptied", 120)
        self._check_objects()
        return {
            "jobs": len(jobs),
            "cancelled": len(self.cancelled),
            "attempts": sum(job.attempt for job in jobs),
            "resumptions": resumptions,
            "slowest_submission_without_broker": round(self.slowest_submission, 3),
        }

    def _outcome(self, job):
        with tempfile.TemporaryDirectory() as folder:
            weights = checksum(self.client.download(job.id, folder) / "model.safetensors")
        return [(step.step, step.loss) for step in self.client.metrics(job.id)], job.result["held_out"], weights

    def _announced(self):
        ids = defaultdict(set)
        for _, headers, body in list(self.hooks.received):
            ids[json.loads(body)["data"]["id"]].add(headers["webhook-id"])
        return ids

    def _check_objects(self):
        store = self.service.store()
        with store.read() as session:
            named = [each for job in session.query(JobRow) for each in job.artifacts.values()]
            named += [checkpoint.folder for checkpoint in session.query(CheckpointRow)]
        wanted = {each for each in named if isinstance(each, str)}
        wanted |= {f"{each['prefix']}/{name}" for each in named if isinstance(each, dict) for name in each["files"]}
        assert {key for key in store.objects.sizes("jobs") if not key.endswith(PAPERS)} == wanted
        store.engine.dispose()

    def _check_no_crash(self, job):
        if job:
            wait_for(lambda: (now := self.client.job(job.id)).attempt > job.attempt or now.status != "running", "it")
            changes = [event.message for event in self.client.events(job.id) if event.kind == "status"]
            [start] = [at for at, message in enumerate(changes) if message.startswith(f"Attempt {job.attempt} ")]
            assert changes[start + 1].startswith(("It was stopped.", "Succeeded.")), changes[start:]

    def _submit(self, timed=False):
        started = time.monotonic()
        self.accepted.append(self.client.submit(self.spec).id)
        self.slowest_submission = max(self.slowest_submission, (time.monotonic() - started) * timed)

    def _unfinished(self):
        return list(self.client.jobs(status=["queued", "running", "paused"]))

    def _training(self):
        """Not one that a dead worker still holds."""
        own = {tuple(arguments[-2:]) for arguments in map(_arguments, self._runners())}
        running = self.client.jobs(status="running")
        return next((job for job in running if job.phase == "training" and (job.id, str(job.attempt)) in own), None)

    def _runners(self):
        """By this deployment's own scratch folder, so that orphans are found too."""
        scratch = str(self.disk / "scratch")
        return [each for each in psutil.process_iter() if any(part.startswith(scratch) for part in _arguments(each))]

    def _restart_worker(self):
        self.service.worker = self.service.start_worker()

    @staticmethod
    def _signal(processes, number):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)


def _arguments(process):
    with suppress(psutil.Error):
        return process.cmdline()
    return []
