"""The two deployments, as real processes started by the `d2po` command."""

import os
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import httpx
import psutil

from d2po import Client
from d2po_store.objects import Objects
from d2po_store.settings import Settings
from d2po_store.store import Store
from tests.support.servers import free_port, wait_for

API_KEY = "a-key-for-tests"
D2PO = str(Path(sys.executable).with_name("d2po"))


def clean_environment():
    return {name: value for name, value in os.environ.items() if not name.startswith(("D2PO_", "AWS_"))}


def production_settings(postgres, redis, s3):
    """On a new database and a new folder. `s3` are the AWS_* variables."""
    return s3 | {
        "D2PO_DATABASE_URL": postgres.new_database(),
        "D2PO_BROKER_URL": redis.url,
        "D2PO_STORAGE_URL": f"s3://d2po/{uuid.uuid4().hex}",
    }


class Deployment:
    def __init__(self, folder, settings, *, embedded):
        self.folder = folder
        self.embedded = embedded
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.environment = (
            clean_environment() | {"D2PO_API_KEY": API_KEY, "D2PO_URL": self.url, "PYTHONPATH": "."} | settings
        )
        self.client = Client(self.url, API_KEY)
        self.http = httpx.Client(base_url=self.url, headers={"Authorization": f"Bearer {API_KEY}"}, timeout=120)
        self._processes = []
        self.log = folder / "log"
        self.log.touch()
        # Users have folders with these names, and start commands beside them.
        for name in ("api", "workers", "migrations"):
            (folder / name).mkdir()
            (folder / name / "__init__.py").write_text("raise ImportError('the wrong package')")

    def __enter__(self):
        try:
            if not self.embedded:
                assert self.command("migrate").returncode == 0
                self.start_api()
            self.worker = self.start_worker()
        except BaseException:
            self.__exit__(True)
            raise
        return self

    def __exit__(self, failure, *_):
        for process in self._processes:
            self.kill(process)
        if failure:
            print(self.log.read_text()[-6000:])
        self.client.close()
        self.http.close()

    def start_api(self):
        self.api = self.spawn("api", "--port", str(self.port))

    def start_worker(self, **settings):
        """In the embedded deployment, the worker is the whole service."""
        command = ("serve", "--port", str(self.port), "--data-dir", "data") if self.embedded else ("worker",)
        process = self.spawn(*command, **settings)
        self.wait_until_ready()
        return process

    def wait_until_ready(self):
        wait_for(lambda: self.http.get("/readyz").is_success, "the API", 40, ignoring=[httpx.TransportError])

    def command(self, *arguments, typed=None, **settings):
        return subprocess.run(
            [D2PO, *map(str, arguments)],
            env=self.environment | settings,
            cwd=self.folder,
            input=typed,
            capture_output=True,
            text=True,
        )

    def runners(self, job_id, worker=None):
        found = []
        for process in psutil.Process((worker or self.worker).pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                found += [process] if job_id in process.cmdline() else []
        return found

    def kill(self, process):
        process.kill()
        process.wait()

    def team(self, name, role="admin", **limits):
        """A client of another project."""
        self.client.set_project(name, **limits)
        key = self.client.create_key(name, role, name)
        client = Client(self.url, key.key, retry_seconds=0)
        client.key, client.http = key, client._http
        return client

    @property
    def urls(self):
        """Those of the embedded deployment are set by `d2po serve`, and by no one for another command."""
        data = self.folder / "data"
        embedded = {
            "D2PO_DATABASE_URL": f"sqlite:///{data}/d2po.db",
            "D2PO_BROKER_URL": f"sqla+sqlite:///{data}/broker.db",
            "D2PO_STORAGE_URL": (data / "objects").as_uri(),
        }
        return {name: self.environment.get(name, url) for name, url in embedded.items()}

    def store(self):
        """The deployment's own, for what no route shows."""
        database, storage = self.urls["D2PO_DATABASE_URL"], self.urls["D2PO_STORAGE_URL"]
        with self._credentials():
            return Store(Settings(database_url=database, storage_url=storage, broker_url="memory://"))

    def objects(self, url):
        with self._credentials():
            return Objects(url)

    def _credentials(self):
        return patch.dict(
            os.environ, {name: value for name, value in self.environment.items() if name.startswith("AWS_")}
        )

    def spawn(self, *arguments, **settings):
        with self.log.open("ab") as log:
            process = subprocess.Popen([D2PO, *arguments], env=self.environment | settings, cwd=self.folder, stderr=log)
        self._processes.append(process)
        return self._processes[-1]
