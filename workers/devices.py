"""What the worker's machine has, found without loading torch."""

import os
import shutil
import subprocess
from pathlib import Path

import psutil

from d2po_store.views.workers import Gpu


def find_gpus() -> list[Gpu]:
    """By UUID, so that two workers on one machine agree on which GPU is which."""
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=index,uuid,memory.total,name", "--format=csv,noheader,nounits"]
    listing = subprocess.run(query, capture_output=True, text=True, timeout=60)
    return parse_gpus(listing.stdout if listing.returncode == 0 else "", os.environ.get("CUDA_VISIBLE_DEVICES"))


def parse_gpus(listing: str, visible: str | None) -> list[Gpu]:
    wanted = None if visible is None else [name.strip() for name in visible.split(",") if name.strip()]
    rows = [line.split(", ", 3) for line in listing.splitlines()]
    return [
        Gpu(id=uuid, name=name, memory_gb=round(int(mebibytes) / 1024) if mebibytes.isdigit() else 0)
        for index, uuid, mebibytes, name in rows
        if wanted is None or any(each == index or uuid.startswith(each) for each in wanted)
    ]


def interface_of(address: str) -> str | None:
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, addresses in interfaces if any(each.address == address for each in addresses)), None)


def kills_for_memory() -> int:
    """How many processes the kernel has killed for lack of memory. Zero where it does not say."""
    counters = Path("/proc/vmstat")
    lines = counters.read_text().splitlines() if counters.exists() else []
    return sum(int(line.split()[1]) for line in lines if line.startswith("oom_kill "))
