"""Workers and their devices."""

from pydantic import Field

from d2po_store.views.base import View
from d2po_store.views.jobs import Queue


class Gpu(View):
    id: str
    name: str
    memory_gb: float


class Worker(View):
    id: str
    pool: str
    queues: list[Queue]
    gpus: list[Gpu]
    address: str | None
    takes_one_job: bool = False


class Assignment(View):
    job_id: str | None = Field(description="Null if it is another project's.")
    gpus: list[str]


class WorkerStatus(Worker):
    running: list[Assignment]
