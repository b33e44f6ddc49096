"""Runs one seat's processes: starts them, renews the lease, keeps their log, and records how they ended."""

import logging
import math
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from sqlalchemy.exc import SQLAlchemyError

from d2po_store.attempts import Attempt
from d2po_store.logs import log_context
from d2po_store.outages import outlasting_outage
from d2po_store.outcomes import Outcome
from d2po_store.seats import Seats, key_of
from d2po_store.store import Store
from d2po_store.tables import SeatRow
from d2po_store.views.jobs import Kind
from workers.devices import kills_for_memory
from workers.processes import LOOPBACK, Process, kill_tree, spawn
from workers.scratch import Scratch, is_disk_full, new_scratch
from workers.spare import Spare

_BYSTANDER_DELAY_SECONDS = 3
logger = logging.getLogger(__name__)


class Supervisor:
    def __init__(
        self, store: Store, seat: SeatRow, spare: Spare, stopping: threading.Event, on_end: Callable[[], None]
    ) -> None:
        self.settings = store.settings
        self.seats = Seats(store)
        self.seat = seat
        self.key = key_of(seat)
        self.attempt = Attempt(store, seat.job_id, seat.attempt)
        self.spare = spare
        self.stopping = stopping
        self.on_end = on_end
        self._beat_seconds = min(1.0, self.settings.lease_seconds / 4)
        self._log_offset = 0
        self._is_preview = False

    def run(self) -> None:
        log_context.set({"job_id": self.seat.job_id, "attempt": self.seat.attempt, "worker_id": self.seat.worker_id})
        logger.info("Starting attempt %d of %s.", self.seat.attempt, self.seat.job_id)
        outcome: Outcome | None
        try:
            with new_scratch(self.settings.scratch_dir) as scratch:
                outcome = self._supervise(scratch)
                if not (outcome and outcome.ending == "crashed"):
                    return self._release(outcome)  # before the folder goes, which can take long
        except Exception as error:
            logger.exception("Could not supervise %s.", self.seat.job_id)
            outcome = Outcome(ending="crashed", message=f"The worker could not run the job: {error!s:.300}")
        # If it is full without the job's own files, the job is not to blame.
        is_full = is_disk_full(self.settings.scratch_dir)
        return self._release(
            Outcome(ending="interrupted", message="Its worker's disk is full.") if is_full else outcome
        )

    def _release(self, outcome: Outcome | None) -> None:
        outlasting_outage(lambda: self.seats.release(self.key, outcome))
        logger.info("Attempt %d of %s ended: %s.", self.seat.attempt, self.seat.job_id, outcome and outcome.ending)
        self.on_end()
        if self._is_preview and not self.stopping.is_set():
            self.spare.prepare()

    def _supervise(self, scratch: Scratch) -> Outcome | None:
        kills_before = kills_for_memory()
        process = self._start(scratch)
        if process is None:
            return Outcome(ending="interrupted")
        with process:
            try:
                cut_short = self._wait(process, scratch)
            finally:
                kill_tree(process)
        outlasting_outage(lambda: self._store_log(scratch, to_the_end=True))
        outcome = scratch.read_outcome()
        if outcome and outcome.ending != "crashed":
            return outcome
        if cut_short or self.stopping.is_set() or process.returncode == -signal.SIGTERM:
            return cut_short or Outcome(ending="interrupted")
        if process.returncode == 0 and self.seat.node > 0:
            return None  # the first node speaks for a job that ends well
        if not outcome and kills_for_memory() > kills_before:
            return Outcome(ending="killed_for_memory", message="The system killed the job for lack of memory.")
        if self.seat.nodes > 1:  # the node that knows the cause should report first
            time.sleep(min(_BYSTANDER_DELAY_SECONDS, self.settings.lease_seconds / 2))
        return outcome or Outcome(ending="crashed", message=f"The job's process {_describe_exit(process.returncode)}.")

    def _start(self, scratch: Scratch) -> Process | None:
        seat = self.seat
        address = (self.settings.worker_address if seat.nodes > 1 else None) or LOOPBACK
        module = ["workers.runner", str(scratch.folder), seat.job_id, str(seat.attempt)]
        self._is_preview = seat.is_light and self.attempt.job().kind == Kind.PREVIEW
        scratch.log.touch()  # a spare opens it only once it has loaded
        if self._is_preview and (process := self.spare.take(module[1:])):
            return process
        if seat.nodes == 1 and len(seat.gpus) <= 1:
            return spawn(module, scratch.log, seat.gpus)
        # Bound here, so that the port is ours and is open on that address alone.
        with socket.create_server((address, 0)) as listener:
            if seat.node == 0:
                self.seats.set_meeting_point(self.key, f"{address}:{listener.getsockname()[1]}")
            while not (meeting_point := self.seats.meeting_point(self.key)):
                if self.stopping.wait(self._beat_seconds / 4) or not self.seats.renew(self.key):
                    return None
            shape = [str(number) for number in (listener.fileno(), seat.node, seat.nodes, len(seat.gpus) or 1)]
            launcher = ["workers.launcher", meeting_point, *shape, *module]
            return spawn(launcher, scratch.log, seat.gpus, address, [listener.fileno()])

    def _wait(self, process: Process, scratch: Scratch) -> Outcome | None:
        """None if the process ended by itself."""
        deadline, order = math.inf, "go"
        sign, stalled = scratch.last_sign_of_progress(), 0.0
        while time.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                process.wait(self._beat_seconds)
                return None
            try:
                if not (renewed := self.seats.renew(self.key)):
                    break
                order = renewed
                self._store_log(scratch, to_the_end=False)
            except SQLAlchemyError as error:
                logger.warning("Could not renew the lease on %s: %s", self.seat.job_id, error)
            if self.stopping.is_set() or order != "go":
                scratch.stop_request.touch()
            if self.stopping.is_set() or order == "time_limit":  # a pause waits as long as the update takes
                deadline = min(deadline, time.monotonic() + self.settings.shutdown_grace_seconds)
            # Counted in beats, so that a machine that was suspended does not blame the job.
            earlier, sign = sign, scratch.last_sign_of_progress()
            stalled = stalled + self._beat_seconds if sign == earlier else 0
            if stalled > self.settings.stall_seconds:
                return Outcome(ending="crashed", message=f"It made no progress for {stalled:.0f} seconds.")
        return Outcome(ending="interrupted")

    def _store_log(self, scratch: Scratch, *, to_the_end: bool) -> None:
        with scratch.log.open("rb") as log:
            log.seek(self._log_offset)
            new = log.read()
        new = new if to_the_end else new[: new.rfind(b"\n") + 1]
        if lines := [line for line in new.decode(errors="replace").splitlines() if line.strip()]:
            self.attempt.add_logs(lines)
        self._log_offset += len(new)


def _describe_exit(status: int) -> str:
    return f"was ended by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
