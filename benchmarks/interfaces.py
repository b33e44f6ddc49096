"""Times common routes, commands and pages on a small and a large project: `python -m benchmarks.interfaces PAIRS`.

The service is embedded. PAIRS is a dataset, whose rows are repeated. Needs Chromium.
"""

import argparse
import json
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, cycle, product
from pathlib import Path
from statistics import median
from typing import Any

import httpx
from playwright.sync_api import sync_playwright
from sqlalchemy import select

from d2po import Client
from d2po_store.tables import BallotBoxRow, JobRow, LogRow
from tests.support.browser import sign_in, start_chromium
from tests.support.deployments import Deployment
from tests.support.judge_server import JUDGE_KEY, judge_server
from tests.support.ledger import multiply
from tests.support.tiny import make_model, write_rows

SIZES = {
    "small": {"jobs": 10, "steps": 100, "rows": 200, "prompts": 50, "boxes": 1},
    "large": {"jobs": 100_000, "steps": 100_000, "rows": 20_000, "prompts": 2000, "boxes": 50},
}
QUERIES = [
    *("/jobs?status=failed", "/jobs?label=team%3Dnone", "/jobs?dataset=none", "/jobs?model=none", "/jobs?kind=sweep"),
    *("/jobs/{job_id}/metrics?points=1000&limit=1000", "/jobs/{job_id}/logs?newest_first=true"),
    "/jobs/{job_id}/events?kind=warning",
]
COMMANDS = [
    *("--help", "list", "status {job_id}", "watch {job_id}", "metrics {job_id}", "events {job_id}", "logs {job_id}"),
    *("checkpoints {job_id}", "download {job_id} model-{size}", "links {job_id}", "amend {job_id} --priority 1"),
    *("datasets", "rows {dataset_id}", "upload {pairs}", "mix {dataset_id}", "templates", "models", "alias list"),
    *("answers", "assets", "verdicts {evaluation}", "files {evaluation} files-{size}", "review {evaluation}"),
    *("leaderboard", "leaderboard {board}", "workers", "whoami", "project list", "key list", "webhook list"),
    *("preview {spec}", "submit {spec}"),
]
PAGES = [
    *("jobs", "queue", "datasets", "models", "leaderboards", "new", "jobs/{job_id}", "jobs/{evaluation}"),
    *("compare/{job_id},{job_id}", "datasets/{dataset_id}", "leaderboards/{board}", "review/{evaluation}"),
]
NOWHERE = {"resources": {"pool": "nowhere"}}


def fill(service: Deployment, client: Client, data: Path, model: str, size: str) -> dict[str, str]:
    counts, folder = SIZES[size], service.folder
    real = list(client.rows(client.upload(data).id))
    rows = [
        {"prompt": f"{n}. {each.prompt[-1]['content']}", "chosen": each.responses[0], "rejected": each.responses[-1]}
        for n, each in zip(range(counts["rows"]), cycle(real))
    ]
    dataset = client.upload(pairs := write_rows(folder / f"{size}.jsonl", rows))
    spec = {
        "model": model,
        "dataset": dataset.id,
        "training": {"max_steps": 2, "checkpoint_every": 1, "validation_fraction": 0},
    }
    job, preview = client.wait(client.submit(spec).id), client.preview(spec)
    asked = rows[: counts["prompts"]]
    own, theirs = (
        client.upload_answers(
            write_rows(folder / side, [{"prompt": row["prompt"], "output": row[side]["content"]} for row in asked])
        ).id
        for side in ("chosen", "rejected")
    )
    prompts = client.upload(write_rows(folder / "prompts", asked), prompts_only=True).id
    judged = {"judge": {"server": "judge"}, "prompts": prompts, "max_prompts": None, "baseline": {"answers": theirs}}
    evaluation = client.wait(client.submit({"kind": "evaluate", "answers": own, "evaluation": judged}).id)
    analysis = client.wait(client.submit({"kind": "analyze", "model": job.id, "max_pairs": 50}).id)
    client.set_alias("production", job.id), client.register_template("production", "{{ messages }}")
    multiply(store := service.store(), job.id, jobs=counts["jobs"], steps=counts["steps"])
    with store.write() as session:
        lines = [{"job_id": job.id, "attempt": 1, "line": f"Line {n}."} for n in range(counts["steps"])]
        session.execute(LogRow.__table__.insert(), lines)
        box = session.execute(select(BallotBoxRow.__table__).filter_by(job_id=evaluation.id)).mappings().one()
        for n, copy in enumerate(
            session.scalars(select(JobRow.id).filter_by(project=size).limit(counts["boxes"])).all()
        ):
            if copy != evaluation.id:
                entrants = [{"name": f"model {n}", "key": str(n)}, box["entrants"][1]]
                session.add(BallotBoxRow(**dict(box) | {"job_id": copy, "entrants": entrants}))
    (folder / "spec.json").write_text(json.dumps(spec | NOWHERE))
    ids = {
        "job_id": job.id,
        "model_id": job.id,
        "dataset_id": dataset.id,
        "evaluation": evaluation.id,
        "preview": preview.id,
    }
    ids |= {"analysis": analysis.id}
    return ids | {"board": evaluation.result["leaderboard"], "pairs": str(pairs), "spec": "spec.json", "size": size}


def seconds(action: Callable[[], Any], repeats: int) -> float:
    def once() -> float:
        started = time.perf_counter()
        action()
        return time.perf_counter() - started

    return median(once() for _ in range(repeats))


def time_routes(service: Deployment, team: httpx.Client, ids: dict[str, str]) -> Iterator[tuple[str, float]]:
    """Each route that reads, for the first job that it applies to, and the common ones that write."""
    paths = service.http.get("/openapi.json").json()["paths"]
    names = ("production", "config.json", "model_judgment.jsonl")
    for path in [*(path for path in paths if "get" in paths[path]), *QUERIES]:
        for http, job, name in product((team, service.http), ("job_id", "evaluation", "preview", "analysis"), names):
            address = path.format_map(defaultdict(str, ids | {"job_id": ids[job], "name": name}))
            if (first := http.get(address)).is_success:
                yield f"GET {path}", seconds(partial(http.get, address), 5)
                if "board" in path:  # the answer is remembered
                    yield f"GET {path}, the first time", first.elapsed.total_seconds()
                break
        else:
            print(f"not timed: GET {path}", file=sys.stderr)
    spec, made = json.loads((service.folder / "spec.json").read_text()), []
    yield "POST /jobs", seconds(lambda: made.append(team.post("/jobs", json=spec).json()["id"]), 5)
    for method, ending in (("POST", "/pause"), ("POST", "/resume"), ("POST", "/cancel"), ("DELETE", "")):
        each = (partial(team.request, method, f"/jobs/{job}{ending}") for job in made)
        yield f"{method} /jobs/{{job_id}}{ending}", seconds(lambda each=each: next(each)().raise_for_status(), 5)
    vote = partial(team.put, f"/jobs/{ids['evaluation']}/review/votes/1", json={"choice": "left"})
    yield "PUT /jobs/{job_id}/review/votes/{item}", seconds(lambda: vote().raise_for_status(), 5)


def time_commands(service: Deployment, key: str, ids: dict[str, str]) -> Iterator[tuple[str, float]]:
    for command in COMMANDS:
        run = partial(
            service.command, *command.format_map(ids).split(), **{} if "project" in command else {"D2PO_API_KEY": key}
        )
        yield f"d2po {command}", seconds(lambda run=run: run().check_returncode(), 1)


def time_pages(service: Deployment, key: str, ids: dict[str, str]) -> Iterator[tuple[str, float]]:
    """From a reload until nothing says that it is loading."""
    with sync_playwright() as playwright:
        page = start_chromium(playwright).new_page(base_url=service.url)
        page.goto("/")
        sign_in(page, key)

        def load() -> None:
            page.reload()
            page.locator("main h1").wait_for()
            page.locator(".loading").first.wait_for(state="detached")
            assert not page.get_by_role("alert").count()

        for path in PAGES:
            page.goto(f"/#/{path.format_map(ids)}")
            yield f"page {path}", seconds(load, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path)
    data, times = parser.parse_args().pairs, defaultdict(list)
    with tempfile.TemporaryDirectory() as name, judge_server() as judge:
        model = make_model((folder := Path(name)) / "tiny").name
        judges = {"judge": {"base_url": judge.url, "model": "likes-short", "api_key": JUDGE_KEY}}
        with Deployment(
            folder, {"D2PO_MODEL_ROOTS": name, "D2PO_JUDGES": json.dumps(judges)}, embedded=True
        ) as service:
            hook = service.client.add_webhook(judge.url)  # it hears nothing, since the jobs are other projects'
            for size in SIZES:
                team = service.team(size, max_stored_bytes=2**60, max_queued_jobs=10**6)
                ids, key = fill(service, team, data, model, size) | {"webhook_id": hook.id}, team.key.key
                for what, took in chain(
                    time_routes(service, team.http, ids),
                    time_commands(service, key, ids),
                    time_pages(service, key, ids),
                ):
                    times[what].append(took)
                service.kill(service.worker)
                times["d2po serve"].append(seconds(lambda: setattr(service, "worker", service.start_worker()), 1))
    print(f"{'milliseconds':60}", *(f"{size:>7}" for size in SIZES))
    for what, took in times.items():
        print(f"{what:60}", *(f"{1000 * each:7.0f}" for each in took))


if __name__ == "__main__":
    main()
