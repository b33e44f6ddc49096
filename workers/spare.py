"""Keeps a process ready for the next preview. People try several in a row, and most of each is loading PyTorch."""

import json
import os
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from workers.processes import Process, kill_tree, spawn

_KEPT_SECONDS = 600


class Spare:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: Process | None = None
        self._started_at = 0.0

    def prepare(self) -> None:
        with self._lock:
            if not self._process:
                self._process, self._started_at = spawn(["workers.runner"], Path(os.devnull)), time.monotonic()

    def take(self, arguments: Sequence[str]) -> Process | None:
        """It runs as a new runner with these arguments would."""
        with self._lock:
            process, self._process = self._process, None
        if not (process and process.stdin):
            return None
        try:
            os.write(process.stdin.fileno(), json.dumps(arguments).encode() + b"\n")
        except BrokenPipeError:  # it was killed while it waited
            _end(process)
            return None
        return process

    def discard(self, *, only_if_old: bool = False) -> None:
        with self._lock:
            if self._process and (not only_if_old or time.monotonic() - self._started_at > _KEPT_SECONDS):
                _end(self._process)
                self._process = None


def _end(process: Process) -> None:
    with process:
        kill_tree(process)
