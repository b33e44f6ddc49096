"""Times every route, method of the client, command and page: `python -m benchmarks.interfaces PAIRS`.

PAIRS is a dataset, whose rows are repeated. Needs Chromium, and the servers of `.ci/run`.
"""

import argparse
import json
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import httpx
from playwright.sync_api import sync_playwright
from starlette.routing import compile_path

from d2po import Client
from tests.support import servers
from tests.support.browser import sign_in, start_chromium
from tests.support.deployments import API_KEY, Deployment, production_settings
from tests.support.judge_server import JUDGE_KEY, judge_server
from tests.support.receiver import receiver
from tests.support.servers import wait_for
from tests.support.tiny import make_model
from tests.support.tours.calls import tour_client, tour_other_routes
from tests.support.tours.commands import tour_commands
from tests.support.tours.coverage import all_methods, all_routes, commands_missing_from
from tests.support.tours.project import BUCKET, JUDGE, SMALL, Project, Size

LARGE = Size(jobs=100_000, queued=10_000, steps=100_000, rows=20_000, prompts=2000, evaluations=50, sweeps=16)
SETUPS = {"small": (SMALL, "embedded"), "large": (LARGE, "embedded"), "production": (LARGE, "production")}
ROUNDS = 3
PAGES = [
    *("jobs", "queue", "datasets", "models", "leaderboards", "new", "new/{dataset}", "datasets/{dataset}"),
    *("jobs/{job}", "jobs/{evaluation}", "jobs/{analysis}", "compare/{job},{job}"),
    *("leaderboards/{board}", "review/{evaluation}"),
]
Timings = Iterator[tuple[str, float]]


@contextmanager
def deployed(kind: str, size: Size) -> Iterator[Project]:
    with ExitStack() as stack:
        start = stack.enter_context
        folder = Path(start(tempfile.TemporaryDirectory()))
        judge = {"base_url": start(judge_server()).url, "model": JUDGE, "api_key": JUDGE_KEY}
        bucket = (folder / "bucket").as_uri() if kind == "embedded" else "s3://d2po/lake"
        settings = {
            "D2PO_MODEL_ROOTS": str(folder),
            "D2PO_JUDGES": json.dumps({JUDGE: judge}),
            "D2PO_BUCKETS": json.dumps({BUCKET: bucket}),
        }
        if kind == "production":
            settings |= production_settings(
                *map(start, (servers.postgres(), servers.redis_server(), servers.seaweedfs()))
            )
        service = start(Deployment(folder, settings, embedded=kind == "embedded"))
        yield Project(service, make_model(folder / "tiny").folder, start(receiver()).url, size)


def seconds(action: Callable[[], Any]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


class TimedClient:
    """Notes the seconds of each call. For a list, those until the caller has stopped reading."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.calls: list[list[Any]] = []

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def timed(*arguments: Any, **options: Any) -> Any:
            self.calls.append(call := [f"client.{name}({', '.join(options)})", 0.0])
            started = time.perf_counter()

            def noted(result: Any) -> Any:
                call[1] = time.perf_counter() - started
                return result

            def read(items: Iterator[Any]) -> Iterator[Any]:
                yield from map(noted, items)
                noted(None)

            result = getattr(self._client, name)(*arguments, **options)
            return read(result) if isinstance(result, Iterator) else noted(result)

        return timed


def time_calls(project: Project) -> Timings:
    """Of a route or method that a round calls several times, the slowest call counts."""
    service, rounds = project.service, defaultdict(lambda: [0.0] * ROUNDS)
    patterns = {route: compile_path(route.split()[1])[0] for route in all_routes(service)}

    def route_of(request: httpx.Request) -> str:
        [route] = (r for r, path in patterns.items() if r.startswith(request.method) and path.match(request.url.path))
        options = [name for name in request.url.params if name not in ("limit", "cursor")]
        return route + f"?{'&'.join(options)}" * bool(options)

    for number in range(ROUNDS):
        with Client(service.url, API_KEY) as client:
            timed, responses = TimedClient(client), []
            client._http.event_hooks["response"].append(responses.append)
            tour_client(timed, project)
            tour_other_routes(client._http, project)
        for name, took in [
            *timed.calls,
            *((route_of(each.request), each.elapsed.total_seconds()) for each in responses),
        ]:
            rounds[name][number] = max(rounds[name][number], took)
    for name, took in sorted(rounds.items()):
        yield name, median(took)
        if took[0] > 2 * median(took) + 0.1:
            yield f"{name}, the first time", took[0]


def time_commands(project: Project) -> Timings:
    service = project.service
    yield from ((f"d2po {line}", took) for line, took in tour_commands(project))
    service.kill(service.worker)
    if service.embedded:
        yield "d2po serve", seconds(service.start_worker)
    else:
        known = {worker.id for worker in service.client.workers()}
        service.spawn("worker")
        yield (
            "d2po worker",
            seconds(lambda: wait_for(lambda: {each.id for each in service.client.workers()} - known, "it")),
        )
        service.kill(service.api)
        service.start_api()
        yield "d2po api", seconds(service.wait_until_ready)
    wait_for(lambda: len(list(service.client.workers())) == 1, "the killed worker's lease to end")
    first = seconds(lambda: service.command("preview", project.spec_file).check_returncode())
    yield "d2po preview {spec_file}, a worker's first", first


def time_pages(project: Project) -> Timings:
    """From a reload until nothing says that it is loading."""
    with sync_playwright() as playwright:
        page = start_chromium(playwright).new_page(base_url=project.service.url)
        page.goto("/")
        sign_in(page, API_KEY)

        def load() -> None:
            page.reload()
            page.locator("main h1").wait_for()
            page.locator(".loading").first.wait_for(state="detached")
            assert not page.get_by_role("alert").count()

        for path in PAGES:
            page.goto(f"/#/{path.format_map(vars(project))}")
            yield f"page {path}", median(seconds(load) for _ in range(ROUNDS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("--setups", nargs="+", choices=SETUPS, default=list(SETUPS))
    parser.add_argument("--no-demo", action="store_true", help="It downloads and trains a real model.")
    options = parser.parse_args()
    times: dict[str, dict[str, float]] = defaultdict(dict)
    for setup in options.setups:
        size, kind = SETUPS[setup]
        with deployed(kind, size) as project:
            routes = all_routes(project.fill(options.pairs).service)
            for part in (time_calls, time_pages, time_commands):
                for name, took in part(project):
                    times[name][setup] = took
            if setup == "small" and not options.no_demo:
                times["d2po demo"][setup] = seconds(lambda: project.service.command("demo").check_returncode())

    print(f"{'milliseconds':64}", *(f"{setup:>10}" for setup in options.setups))
    for name, took in times.items():
        print(f"{name:64}", *(f"{1000 * took[each]:10.0f}" if each in took else " " * 10 for each in options.setups))
    untimed = routes - {name.partition("?")[0] for name in times}
    untimed |= {f"client.{name}" for name in all_methods()} - {name.partition("(")[0] for name in times}
    untimed |= commands_missing_from([name.removeprefix("d2po ") for name in times])
    if untimed:
        raise SystemExit(f"Not timed: {', '.join(sorted(untimed))}")


if __name__ == "__main__":
    main()
