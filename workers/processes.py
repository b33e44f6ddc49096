"""Starts and ends the processes in which jobs run."""

import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from d2po_core.process_environment import PROCESS_ENVIRONMENT
from workers.devices import interface_of

LOOPBACK = "127.0.0.1"
Process = subprocess.Popen[bytes]


def spawn(
    module: Sequence[str],
    log: Path,
    gpus: Sequence[str] = (),
    address: str = LOOPBACK,
    descriptors: Sequence[int] = (),
) -> Process:
    interface = interface_of(address)
    defaults = PROCESS_ENVIRONMENT | {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    defaults |= {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": interface} if interface else {}
    fixed = {
        "CUDA_VISIBLE_DEVICES": ",".join(gpus),
        # The worker's own import path and no more, so that nothing in the current directory shadows our packages.
        "PYTHONPATH": os.pathsep.join(sys.path),
        "PYTHONSAFEPATH": "1",
        "PYTHONUNBUFFERED": "1",
        "PYTHONUTF8": "1",
        "D2PO_API_KEY": "",  # a job has no use for it
    }
    with log.open("ab") as output:
        return subprocess.Popen(
            [sys.executable, "-m", *module],
            env=defaults | os.environ | fixed,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=descriptors,
            start_new_session=True,  # Ctrl-C is for the worker, which then lets the job checkpoint
        )


def kill_tree(process: Process) -> None:
    """torchrun gives each rank a process group of its own, so they are found by descent."""
    if process.poll() is not None:
        return
    family = []
    with suppress(psutil.NoSuchProcess):
        family = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    psutil.wait_procs(family, timeout=5)  # their devices go to the next job
