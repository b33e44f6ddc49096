"""One step of a scheduler's pipeline: `python pipeline_step.py RUN_ID pairs.jsonl spec.json`.

Started again with the same RUN_ID, it reattaches to its job. On SIGTERM, which is how schedulers abort a run, it
cancels the job. It prints the model's address, and exits as the `d2po` command does.
"""

import json
import signal
import sys
from pathlib import Path

import httpx

from d2po import Client


def main(run_id: str, pairs: str, spec_file: str) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Client() as client:
        dataset = client.upload(pairs, idempotency_key=run_id, wait=False)
        spec = json.loads(Path(spec_file).read_bytes()) | {"dataset": dataset.id, "labels": {"run": run_id}}
        try:
            job = client.wait(client.submit(spec, idempotency_key=run_id).id)
        except KeyboardInterrupt:
            for unfinished in client.jobs(labels={"run": run_id}, status=["waiting", "queued", "running", "paused"]):
                client.cancel(unfinished.id)
            return 1
    if job.status != "succeeded":
        print(job.error.message if job.error else "It was cancelled.", file=sys.stderr)
        return 1
    print(job.model_uri)
    return 4 if job.gate_passed is False else 0


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except httpx.TransportError:
        sys.exit(3)  # the job goes on, so the scheduler should try this step again
