"""A worker: listens for wake-ups, reconciles with the ledger, and supervises the jobs that it is given."""

import logging
import secrets
import socket
import threading
import time

from d2po_store.seats import Seats
from d2po_store.store import Store
from d2po_store.views import Worker
from d2po_store.wakeups import WAKE_TASK
from workers.devices import find_gpus
from workers.supervisor import Supervisor

_LONGEST_SLEEP_SECONDS = 2.0
_PRUNE_SECONDS = 3600
logger = logging.getLogger(__name__)


class WorkerService:
    def __init__(self, store: Store) -> None:
        settings = store.settings
        self.store = store
        self.seats = Seats(store)
        self.identity = Worker(
            id=f"{socket.gethostname()}-{secrets.token_hex(3)}",
            pool=settings.pool,
            queues=settings.queues,
            gpus=find_gpus(),
            address=settings.worker_address,
        )
        self._woken = threading.Event()
        self._stopping = threading.Event()
        self._supervisors: list[threading.Thread] = []
        self._trust_leases_from = 0.0
        self._pruned_at = time.monotonic()

    def run(self) -> None:
        """Until `stop` is called and every job has checkpointed or run out of grace."""
        logger.info("Worker %s is ready, with %d GPU(s).", self.identity.id, len(self.identity.gpus))
        self._listen()
        lease = self.store.settings.lease_seconds
        while not self._stopping.is_set():
            self._woken.clear()
            try:
                self._reconcile()
            except Exception as error:  # nothing that the database does may end the worker
                logger.warning("Could not reconcile with the ledger: %s", error)
                # After an outage every lease looks expired, until its holder has had time to renew it.
                self._trust_leases_from = time.monotonic() + lease + _LONGEST_SLEEP_SECONDS
            self._woken.wait(min(_LONGEST_SLEEP_SECONDS, lease / 4))
        try:
            self.seats.withdraw(self.identity.id)
        finally:
            for supervisor in self._supervisors:
                supervisor.join()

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

    def _reconcile(self) -> None:
        """Also runs on a timer, so that no job depends on a wake-up's arriving."""
        self.seats.announce(self.identity)
        if time.monotonic() >= self._trust_leases_from:
            self.seats.reclaim_expired()
        self.seats.assign(self.identity.id)
        self._supervisors = [supervisor for supervisor in self._supervisors if supervisor.is_alive()]
        for seat in self.seats.take(self.identity.id):
            supervisor = Supervisor(self.store, seat, self._stopping, on_end=self._woken.set)
            self._supervisors.append(threading.Thread(target=supervisor.run, name=seat.job_id))
            self._supervisors[-1].start()
        if time.monotonic() - self._pruned_at > _PRUNE_SECONDS:
            self._pruned_at = time.monotonic()
            self.store.wakeups.prune()
