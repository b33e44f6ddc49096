"""Decides which queued jobs start where. A pure function of the queue, the workers and what is taken."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from d2po_core.specs import Resources
from d2po_store.views.jobs import Queue
from d2po_store.views.workers import Worker


@dataclass(frozen=True)
class Request:
    job_id: str
    queue: Queue
    resources: Resources


@dataclass(frozen=True)
class Place:
    """Either GPUs, or one of the two slots that every worker has."""

    worker_id: str
    gpus: tuple[str, ...] = ()
    slot: str | None = None

    @property
    def devices(self) -> set[str]:
        return {self.slot} if self.slot else set(self.gpus)


def place(
    requests: Iterable[Request], workers: Sequence[Worker], taken: set[str]
) -> Iterator[tuple[Request, list[Place] | str]]:
    """For each request in turn, its places or the reason that it waits. Earlier workers are preferred.

    A request that has to wait claims the devices that come nearest to serving it, so later ones cannot starve it.
    """
    taken = set(taken)
    for request in requests:
        nodes = 1 if request.queue == Queue.LIGHT else request.resources.nodes
        suitable = [worker for worker in workers if _serves(worker, request)]
        gpus = gpus_wanted(request, suitable)
        offers = [offer for worker in suitable if (offer := _best_offer(worker, request, gpus, taken))]
        chosen = _disjoint(sorted(offers, key=lambda offer: len(offer.devices & taken)))[:nodes]
        if len(chosen) < nodes:
            yield request, _nobody_can(request, nodes, gpus)
            continue
        devices = set().union(*(offer.devices for offer in chosen))
        yield request, f"free {'GPUs' if gpus else 'workers'}" if devices & taken else chosen
        taken |= devices


def _serves(worker: Worker, request: Request) -> bool:
    if request.queue not in worker.queues:
        return False
    reachable = request.resources.nodes == 1 or worker.address is not None
    return request.queue == Queue.LIGHT or (worker.pool == request.resources.pool and reachable)


def gpus_wanted(request: Request, workers: Sequence[Worker]) -> int:
    if request.queue == Queue.LIGHT:
        return 0
    if request.resources.gpus is not None:
        return request.resources.gpus
    return int(bool(request.resources.min_gpu_memory_gb) or any(w.gpus for w in workers if _serves(w, request)))


def _best_offer(worker: Worker, request: Request, gpus: int, taken: set[str]) -> Place | None:
    if not gpus:
        return Place(worker.id, slot=f"{worker.id}/{request.queue}")
    large_enough = [gpu for gpu in worker.gpus if gpu.memory_gb >= (request.resources.min_gpu_memory_gb or 0)]
    free_first = sorted(large_enough, key=lambda gpu: gpu.id in taken)
    return Place(worker.id, tuple(gpu.id for gpu in free_first[:gpus])) if len(large_enough) >= gpus else None


def _disjoint(offers: list[Place]) -> list[Place]:
    """Two workers on one machine may advertise the same GPU."""
    kept: list[Place] = []
    for offer in offers:
        if not any(offer.devices & other.devices for other in kept):
            kept.append(offer)
    return kept


def _nobody_can(request: Request, nodes: int, gpus: int) -> str:
    if request.queue == Queue.LIGHT:
        return "a worker that can run it: none serves the light queue"
    memory = request.resources.min_gpu_memory_gb
    needs = f"{nodes} worker(s) in pool '{request.resources.pool}'"
    needs += f" with {gpus} GPU(s)" * bool(gpus) + (f" of {memory:g} GiB" if memory else "")
    needs += ", each with a D2PO_WORKER_ADDRESS" * (nodes > 1)
    return f"a worker that can run it: it needs {needs}, which is more than is connected"
