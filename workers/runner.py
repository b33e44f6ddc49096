"""The entry point of a job's process: runs the job, and leaves its outcome for the supervisor."""

import errno
import gc
import json
import logging
import os
import signal
import sys
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType

from d2po_core.errors import D2poError, Interrupted, NeedsSmallerPlan, OutOfMemoryError, is_out_of_memory
from d2po_store.attempts import Attempt, Fenced
from d2po_store.database import storable
from d2po_store.outages import OUTAGE_SECONDS
from d2po_store.outcomes import Outcome
from d2po_store.settings import Settings
from d2po_store.store import Store
from d2po_store.views.jobs import Kind
from workers.host import JobHost
from workers.scratch import Scratch


def run(host: JobHost) -> Outcome | None:
    name = "conclude" if host.job.kind == Kind.TRAIN and host.job.has_model else host.job.kind.value
    outcome: Outcome | None = _load(name).run(host)
    return outcome


def _load(name: str) -> ModuleType:
    """Only the runner that is needed is imported: most of them take seconds to load torch."""
    # Some libraries use this package to download and run code, as early as on import. They all do without it.
    sys.modules["kernels"] = None  # type: ignore[assignment]
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)  # or it advises installing it
    gc.disable()  # imports make many objects and no garbage
    runner = import_module(f"workers.runners.{name}")
    gc.freeze()
    gc.enable()
    return runner


def _wait_as_a_spare() -> list[str]:
    """The arguments, once the worker has a preview to run."""
    _load(Kind.PREVIEW)
    if not (line := sys.stdin.readline()):  # the worker has gone
        os._exit(0)
    arguments: list[str] = json.loads(line)
    with Scratch(Path(arguments[0])).log.open("ab") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    return arguments


def outcome_of(error: Exception) -> Outcome:
    if isinstance(error, Interrupted | Fenced):
        return Outcome(ending="interrupted")
    if isinstance(error, NeedsSmallerPlan):
        return Outcome(ending="needs_smaller_plan")
    if is_out_of_memory(error):
        error = OutOfMemoryError(
            "The model does not fit in memory. Set training.lora or training.offload_optimizer, "
            "ask for more resources.gpus, or choose a smaller model.",
            field="model",
        )
    # A loader blames its model for any failure to read or write.
    if isinstance(error, D2poError) and getattr(error.__cause__, "errno", None) != errno.ENOSPC:
        return Outcome(ending="failed", error=error.describe())
    return Outcome(ending="crashed", message=storable(f"{type(error).__name__}: {error!s:.400}"))


def main() -> None:
    folder, job_id, number = sys.argv[1:] or _wait_as_a_spare()
    scratch = Scratch(Path(folder))
    scratch.exit_with_supervisor()
    with suppress(OSError):  # short of memory, Linux should kill the job and not its worker
        Path("/proc/self/oom_score_adj").write_text("1000")
    if "RANK" not in os.environ:  # systemd and Slurm signal every process. torchrun's signal means that a rank failed.
        signal.signal(signal.SIGTERM, lambda *_: scratch.stop_request.touch())
    try:
        attempt = Attempt(Store(Settings(), patience=OUTAGE_SECONDS), job_id, int(number)).in_its_project()
        outcome = run(JobHost(attempt, scratch))
    except Exception as error:
        outcome = outcome_of(error)
        if outcome.ending != "interrupted":
            traceback.print_exception(error, limit=None if outcome.ending == "crashed" else 0)
    if outcome:
        scratch.write_outcome(outcome)
    # A failing status makes torchrun end the other ranks. Python's own teardown would only delay the result.
    os._exit(0 if outcome is None or outcome.ending in ("finished", "interrupted") else 1)


if __name__ == "__main__":
    main()
