"""A worker: listens for wake-ups, reconciles with the ledger, and supervises the jobs that it is given."""

import logging
import math
import secrets
import socket
import threading
import time

from d2po_store.logs import log_context
from d2po_store.outages import outlasting_outage
from d2po_store.seats import Seats
from d2po_store.store import Store
from d2po_store.views.jobs import Queue
from d2po_store.views.workers import Worker
from d2po_store.wakeups import WAKE_TASK
from workers.devices import find_gpus
from workers.scratch import is_disk_full, remove_abandoned
from workers.spare import Spare
from workers.supervisor import Supervisor

_LONGEST_SLEEP_SECONDS = 2.0
_GLANCE_SECONDS = 0.25
_PRUNE_SECONDS = 3600
logger = logging.getLogger(__name__)


class WorkerService:
    def __init__(self, store: Store, once_within: float | None = None) -> None:
        """With `once_within` it takes one job, and light tasks meanwhile, and waits so many seconds for that job."""
        settings = store.settings
        self.store = store
        self.seats = Seats(store)
        self.identity = Worker(
            id=f"{socket.gethostname()}-{secrets.token_hex(3)}",
            pool=settings.pool,
            queues=list(settings.queues),
            gpus=find_gpus(),
            address=settings.worker_address,
            takes_one_job=once_within is not None,
        )
        self._patience = math.inf if once_within is None else once_within
        self._busy_at = time.monotonic()
        self._woken = threading.Event()
        self._stopping = threading.Event()
        self._supervisors: list[threading.Thread] = []
        self._spare = Spare()
        self._pruned_at = time.monotonic()

    def run(self) -> None:
        """Until `stop` is called and every job has checkpointed or run out of grace."""
        log_context.set({"worker_id": self.identity.id})
        logger.info("Worker %s is ready, with %d GPU(s).", self.identity.id, len(self.identity.gpus))
        remove_abandoned(self.store.settings.scratch_dir)
        self._listen()
        while not self._stopping.is_set():
            self._woken.clear()
            try:
                self._reconcile()
                self._sleep()
            except Exception as error:  # nothing that the database does may end the worker
                logger.warning("Could not reconcile with the ledger: %s", error)
                self.seats.doubt_leases()
                self._stopping.wait(1)
        try:
            outlasting_outage(lambda: self.seats.withdraw(self.identity.id), self.store.settings.lease_seconds)
        finally:
            for supervisor in self._supervisors:
                supervisor.join()
            self._spare.discard()

    def stop(self) -> None:
        self._stopping.set()
        self._woken.set()

    def _listen(self) -> None:
        celery = self.store.wakeups.celery

        def wake() -> None:
            self._woken.set()

        celery.task(name=WAKE_TASK, shared=False)(wake)
        listener = celery.WorkController(
            pool_cls="solo",
            queues=[queue.value for queue in self.identity.queues],
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )

        def listen() -> None:
            celery.set_current()  # tasks are looked up in the thread's current application
            listener.start()

        threading.Thread(target=listen, name="wake-ups", daemon=True).start()

    def _sleep(self) -> None:
        """Another worker may have got the wake-up, and have given the job to this one."""
        until = time.monotonic() + min(_LONGEST_SLEEP_SECONDS, self.store.settings.lease_seconds / 4)
        while not self._woken.wait(_GLANCE_SECONDS) and time.monotonic() < until:
            if self.seats.has_new(self.identity.id):
                return

    def _reconcile(self) -> None:
        """Also runs on a timer, so that no job depends on a wake-up's arriving."""
        self._supervisors = [supervisor for supervisor in self._supervisors if supervisor.is_alive()]
        self._spare.discard(only_if_old=True)
        if is_disk_full(self.store.settings.scratch_dir):
            logger.warning("The scratch folder's disk is full, so this worker takes no job.")
            self.seats.withdraw(self.identity.id, is_leaving=False)
            return
        self.seats.announce(self.identity)
        self.seats.reclaim_expired()
        self.seats.assign(self.identity.id)
        for seat in self.seats.take(self.identity.id):
            if self.identity.takes_one_job and not seat.is_light:
                self.identity.queues.remove(Queue.MAIN)
                self._patience = 0
            supervisor = Supervisor(self.store, seat, self._spare, self._stopping, on_end=self._woken.set)
            self._supervisors.append(threading.Thread(target=supervisor.run, name=seat.job_id))
            self._supervisors[-1].start()
        if self._supervisors:
            self._busy_at = time.monotonic()
        elif time.monotonic() - self._busy_at > self._patience:
            self.stop()
        if time.monotonic() - self._pruned_at > _PRUNE_SECONDS:
            self._pruned_at = time.monotonic()
            self.store.wakeups.prune()
