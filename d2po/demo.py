"""The main job from start to finish, through the same HTTP API that any client uses."""

from pathlib import Path

from d2po import display, live
from d2po.client import Client
from d2po.credentials import new_key
from d2po.failures import CommandError, ExitCode
from d2po.services.embedded import embedded_service
from d2po.spec_files import read_spec
from d2po_store.views.jobs import Status

EXAMPLES = Path(__file__).parent / "examples"


def run_demo(data_dir: Path) -> None:
    key = new_key()
    with embedded_service(data_dir / "service", 0, key) as url, Client(url, key) as client:
        display.show(f"Started the service at {url}.")
        for earlier in client.jobs():  # an interrupted demo would otherwise resume ahead of this one
            if not earlier.status.has_ended:
                client.cancel(earlier.id)
        dataset = client.upload(EXAMPLES / "house-style.jsonl")
        display.show(f"{display.describe_dataset(dataset)}. They prefer answers that open with 'Good question!'")
        job = live.follow(client, client.submit(read_spec(EXAMPLES / "demo.yaml", dataset.id)).id)
        if job.status != Status.SUCCEEDED:
            raise CommandError(display.describe_job(job), ExitCode.FAILED)
        comparison = next(client.verdicts(next(client.evaluations(job.id)).id))
        folder = client.download(job.id, data_dir / job.id)
    display.show(
        f"\n{display.describe_job(job)}\n\n"
        f"The first held-out prompt: {comparison.prompt[-1]['content']}\n"
        f"  before: {comparison.baseline}\n"
        f"  after:  {comparison.answer}\n\n"
        f"The model is in {folder}"
    )
