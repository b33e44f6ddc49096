"""The processes that train together. A lone process is a group of one."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist

T = TypeVar("T")
# One rank may download or merge a large model while the others wait for it.
_PATIENCE = timedelta(hours=2)


def local_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    torch.cuda.set_device(device)
    return device


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    count: int = 1
    local_rank: int = 0
    local_count: int = 1

    @classmethod
    def join(cls) -> "Ranks":
        """Join the group that torchrun describes in the environment, if any."""
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return cls(local_device())
        ranks = cls(
            local_device(), *(int(os.environ[n]) for n in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"))
        )
        ranks.connect()
        return ranks

    def connect(self) -> None:
        """Start the process group, which sharding needs even for one rank."""
        if dist.is_initialized():
            return
        backend = "cpu:gloo,cuda:nccl" if self.device.type == "cuda" else "gloo"
        if self.count > 1:
            dist.init_process_group(backend, timeout=_PATIENCE)
        else:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if os.uname().sysname == "Darwin" else "lo")
            dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    @property
    def leads_node(self) -> bool:
        return self.local_rank == 0

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank. Also a barrier."""
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count
        dist.all_gather_object(values, value)
        return values

    def from_first(self, decide: Callable[[], T]) -> T:
        """Have the first rank decide, so that all of them agree."""
        return cast(T, self.gather(decide() if self.is_first else None)[0])
