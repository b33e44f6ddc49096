"""A typed client for the HTTP API."""

import json
import os
import tarfile
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping
from io import BufferedReader, RawIOBase
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from d2po.credentials import saved_key
from d2po_core.data.records import Record
from d2po_core.specs import DatasetSource, JobSpec, TrainSpec
from d2po_store.diagnostics import Analysis, Preview
from d2po_store.views import (
    AnswerSet,
    BenchmarkFile,
    ChatTemplate,
    Checkpoint,
    Dataset,
    Event,
    File,
    Job,
    JudgedAnswer,
    LogLine,
    Metrics,
    Problem,
    Status,
    Worker,
)

M = TypeVar("M", bound=BaseModel)
DEFAULT_URL = "http://127.0.0.1:8000"
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_UNAVAILABLE = (502, 503, 504)
_PAGE_SIZE = 1000


class ApiError(Exception):
    """The service refused a request. `problem` has the code and the field at fault."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        field, detail = self.problem.field, self.problem.detail
        return f"{field}: {detail}" if field and not detail.startswith(field) else detail


class Client:
    """`url` and `api_key` default to D2PO_URL and D2PO_API_KEY, and then to those of a local `d2po serve`.

    Once the service has answered, requests that are safe to repeat outlast an outage of `retry_seconds`.
    """

    def __init__(self, url: str | None = None, api_key: str | None = None, *, retry_seconds: float = 60) -> None:
        self.url = httpx.URL(url or os.environ.get("D2PO_URL") or DEFAULT_URL)
        local = self.url.host in _LOOPBACK
        key = api_key or os.environ.get("D2PO_API_KEY") or (saved_key() if local else None)
        self._http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {key.strip()}"} if key else {},
            timeout=httpx.Timeout(600, connect=10),
            trust_env=not local,  # a proxy has no business with the local key
        )
        self._retry_seconds = retry_seconds
        self._has_answered = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def upload(
        self,
        path: str | Path,
        *,
        fields: Mapping[str, str] | None = None,
        prompts_only: bool = False,
        skip_malformed: bool = False,
        wait: bool = True,
    ) -> Dataset:
        """`fields` maps our names to the file's. With `wait`, return once the dataset is `ready` or `invalid`."""
        form = {
            "fields": json.dumps(dict(fields or {})),
            "prompts_only": prompts_only,
            "skip_malformed": skip_malformed,
        }
        with Path(path).open("rb") as file:
            return self._add_dataset(wait, data=form, files={"file": (Path(path).name, file)})

    def import_dataset(self, source: DatasetSource | Mapping[str, Any], *, wait: bool = True) -> Dataset:
        """From the hub, from a registered bucket, or as a mix of other datasets."""
        return self._add_dataset(wait, json=_body(source))

    def register_template(self, name: str, template: str) -> ChatTemplate:
        return self._one(ChatTemplate, "POST", "/chat-templates", json={"name": name, "template": template})

    def templates(self) -> Iterator[ChatTemplate]:
        return self._all(ChatTemplate, "/chat-templates")

    def dataset(self, dataset_id: str) -> Dataset:
        return self._one(Dataset, "GET", _path("datasets", dataset_id))

    def datasets(self) -> Iterator[Dataset]:
        return self._all(Dataset, "/datasets")

    def rows(self, dataset_id: str) -> Iterator[Record]:
        return self._all(Record, _path("datasets", dataset_id, "rows"))

    def preview(self, spec: TrainSpec | Mapping[str, Any], *, samples: int = 3, max_rows: int = 2000) -> Preview:
        """What the job would learn. Raises ApiError where it would fail on its data or its model's tokenizer."""
        options = {"samples": samples, "max_rows": max_rows}
        response = self._request("POST", "/jobs/preview", json=_body(spec), params=options)
        while response.status_code == httpx.codes.ACCEPTED:
            response = self._request("GET", _path("jobs", response.json()["id"], "preview"), params={"wait": 30})
        return Preview.model_validate_json(response.content)

    def submit(self, spec: JobSpec | Mapping[str, Any], *, idempotency_key: str | None = None) -> Job:
        """Give a key of your own if the process that submits may itself be started again."""
        headers = {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}
        return self._one(Job, "POST", "/jobs", json=_body(spec), headers=headers)

    def job(self, job_id: str) -> Job:
        return self._one(Job, "GET", _path("jobs", job_id))

    def jobs(
        self, *, status: Status | str | None = None, parent: str | None = None, page_size: int = 100
    ) -> Iterator[Job]:
        """The newest first."""
        return self._all(Job, "/jobs", status=status and str(status), parent=parent, limit=page_size)

    def cancel(self, job_id: str) -> Job:
        return self._one(Job, "POST", _path("jobs", job_id, "cancel"))

    def resume(self, job_id: str) -> Job:
        """Try a failed job again, from where it was."""
        return self._one(Job, "POST", _path("jobs", job_id, "resume"))

    def watch(self, job_id: str, *, every: float = 0.5) -> Iterator[Job]:
        """Yield the job again and again, until and including its end."""
        while not (job := self.job(job_id)).status.has_ended:
            yield job
            time.sleep(every)
        yield job

    def wait(self, job_id: str, *, timeout: float | None = None) -> Job:
        """Return the job once it has ended, in whichever way."""
        started = time.monotonic()
        for job in self.watch(job_id, every=0.2):
            if timeout is not None and not job.status.has_ended and time.monotonic() - started > timeout:
                raise TimeoutError(f"{job_id} is still {job.status} after {timeout:g} seconds")
        return job

    def metrics(self, job_id: str, *, after: int = 0) -> Iterator[Metrics]:
        return self._all(Metrics, _path("jobs", job_id, "metrics"), cursor=after)

    def events(self, job_id: str, *, after: int = 0) -> Iterator[Event]:
        return self._all(Event, _path("jobs", job_id, "events"), cursor=after)

    def logs(self, job_id: str, *, after: int = 0) -> Iterator[LogLine]:
        return self._all(LogLine, _path("jobs", job_id, "logs"), cursor=after)

    def checkpoints(self, job_id: str) -> Iterator[Checkpoint]:
        return self._all(Checkpoint, _path("jobs", job_id, "checkpoints"))

    def evaluations(self, job_id: str) -> Iterator[Job]:
        return self._all(Job, _path("jobs", job_id, "evaluations"))

    def verdicts(self, evaluation_id: str) -> Iterator[JudgedAnswer]:
        return self._all(JudgedAnswer, _path("jobs", evaluation_id, "verdicts"))

    def upload_answers(self, path: str | Path) -> AnswerSet:
        response = self._http.post("/answers", files={"file": (Path(path).name, Path(path).read_bytes())})
        return AnswerSet.model_validate_json(_checked(response).content)

    def answers(self) -> Iterator[AnswerSet]:
        return self._all(AnswerSet, "/answers")

    def assets(self) -> Iterator[BenchmarkFile]:
        return self._all(BenchmarkFile, "/assets")

    def put_asset(self, benchmark: str, path: str | Path) -> BenchmarkFile:
        """The file must have its publisher's name."""
        route = _path("assets", benchmark, Path(path).name)
        return self._one(BenchmarkFile, "PUT", route, files={"file": Path(path).read_bytes()})

    def analysis(self, job_id: str) -> Analysis:
        return self._one(Analysis, "GET", _path("jobs", job_id, "analysis"))

    def save_files(self, job_id: str, folder: str | Path) -> list[Path]:
        """Save what the job left beside any model, such as an analysis's pictures or an evaluation's exports."""
        names = [file.name for file in self._all(File, _path("jobs", job_id, "files"))]
        paths = [Path(folder, Path(name).name) for name in names]
        if taken := [path for path in paths if path.exists()]:
            raise FileExistsError(f"{taken[0]} exists. Choose another folder.")
        for name, path in zip(names, paths, strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self._request("GET", _path("jobs", job_id, "files", name)).content)
        return paths

    def workers(self) -> Iterator[Worker]:
        return self._all(Worker, "/workers")

    def download(self, job_id: str, folder: str | Path) -> Path:
        """Unpack the model as `folder`, which must be new or empty. It appears whole or not at all."""
        folder = Path(folder).absolute()
        if folder.exists() and any(folder.iterdir()):
            raise FileExistsError(f"{folder} is not empty. Choose another folder.")
        with self._http.stream("GET", _path("jobs", job_id, "model")) as response:
            stream = BufferedReader(_Chunks(_checked(response).iter_bytes()))
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".d2po-") as draft:
                with tarfile.open(fileobj=stream, mode="r|", bufsize=2**16) as archive:
                    archive.extractall(Path(draft, "model"), filter="data")
                Path(draft, "model").replace(folder)
        return folder

    def _add_dataset(self, wait: bool, **body: Any) -> Dataset:
        dataset = Dataset.model_validate_json(_checked(self._http.post("/datasets", **body)).content)
        while wait and dataset.status == "validating":
            time.sleep(0.1)
            dataset = self.dataset(dataset.id)
        return dataset

    def _one(self, view: type[M], method: str, path: str, **options: Any) -> M:
        return view.model_validate_json(self._request(method, path, **options).content)

    def _all(self, view: type[M], path: str, **parameters: Any) -> Iterator[M]:
        parameters = {"limit": _PAGE_SIZE} | {name: value for name, value in parameters.items() if value}
        while True:
            page = self._request("GET", path, params=parameters).json()
            yield from map(view.model_validate, page["items"])
            if not page["next_cursor"]:
                return
            parameters["cursor"] = page["next_cursor"]

    def _request(self, method: str, path: str, **options: Any) -> httpx.Response:
        deadline = time.monotonic() + self._retry_seconds
        while True:
            try:
                response = self._http.request(method, path, **options)
                self._has_answered = True
                if response.status_code not in _UNAVAILABLE or time.monotonic() > deadline:
                    return _checked(response)
            except httpx.TransportError as error:
                never_reached = (
                    isinstance(error, httpx.ConnectError | httpx.UnsupportedProtocol) and not self._has_answered
                )
                if never_reached or time.monotonic() > deadline:
                    raise
            time.sleep(1)


class _Chunks(RawIOBase):
    """A response's chunks as a file, for `tarfile`."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def _body(spec: BaseModel | Mapping[str, Any]) -> dict[str, Any]:
    return spec.model_dump(mode="json") if isinstance(spec, BaseModel) else dict(spec)


def _path(*parts: str) -> str:
    return "/" + "/".join(quote(part, safe="").replace(".", "%2E") for part in parts)


def _checked(response: httpx.Response) -> httpx.Response:
    if response.is_success:
        return response
    try:
        problem = Problem.model_validate_json(response.read())
    except ValidationError:
        detail = f"{response.url} answered {response.status_code}, and not as d2po would."
        problem = Problem(
            title=response.reason_phrase, status=response.status_code, code="unexpected_reply", detail=detail
        )
    raise ApiError(problem)
