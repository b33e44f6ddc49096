"""A job's verdicts a second, against the limit that a server's latency and the allowed concurrency set."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from d2po import Client
from d2po.credentials import new_key
from d2po.services.embedded import embedded_service

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.judge_server import JUDGE_KEY, judge_server

SETTINGS = ((8, 0.5, 100), (32, 1.0, 240), (64, 0.5, 800))
"""Concurrency, seconds a call, and prompts. Each prompt takes two calls."""


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with judge_server() as server, tempfile.TemporaryDirectory() as folder:
        judge = {"base_url": server.url, "api_key": JUDGE_KEY}
        registered = {f"judge-{n}": judge | {"model": f"m{n}", "concurrency": n} for n, *_ in SETTINGS}
        os.environ["D2PO_JUDGES"], key = json.dumps(registered), new_key()
        with embedded_service(Path(folder, "service"), 0, key) as url, Client(url, key) as client:
            files = [Path(folder, side) for side in ("model", "baseline")]
            for path, words in zip(files, (300, 400), strict=True):
                path.write_text(
                    json.dumps([{"prompt": f"Question {n}", "output": "word " * words} for n in range(800)])
                )
            model, baseline = (client.upload_answers(path).id for path in files)
            prompts = client.upload(files[0], prompts_only=True).id
            for concurrency, latency, count in SETTINGS:
                server.reset()
                server.latency = latency
                evaluation = {"prompts": prompts, "max_prompts": count, "baseline": {"answers": baseline}}
                evaluation |= {"judge": {"server": f"judge-{concurrency}"}}
                job = client.wait(client.submit({"kind": "evaluate", "answers": model, "evaluation": evaluation}).id)
                assert job.status == "succeeded" and job.usage.calls == 2 * count, job.error
                seconds, least = server.arrivals[-1] + latency - server.arrivals[0], 2 * count * latency / concurrency
                whole = (job.finished_at - job.created_at).total_seconds()
                print(
                    f"{concurrency} at once, {latency} s a call: {2 * count} calls in {seconds:.2f} s, "
                    f"{least / seconds:.1%} of the limit; the whole job took {whole:.1f} s"
                )


if __name__ == "__main__":
    main()
