"""Throw-away PostgreSQL, Redis, SeaweedFS and MLflow processes on loopback."""

import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import psycopg
import pytest
import redis

S3_SCRIPT = Path(__file__).parents[2] / "docker" / "seaweedfs.sh"
_NOT_YET = (psycopg.OperationalError, redis.ConnectionError, httpx.TransportError)


def wait_for(condition, what, seconds=120, ignoring=()):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(*ignoring):
            if value := condition():
                return value
        time.sleep(0.05)
    pytest.fail(f"Waited {seconds} s for {what}.")


def free_port():
    """Below the range of outgoing connections, and with the port 10,000 higher free too, as SeaweedFS needs."""
    while True:
        port = random.SystemRandom().randrange(10_000, 20_000)
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", port)),
            socket.create_server(("127.0.0.1", port + 10_000)),
        ):
            return port


def _program(name):
    folders = [os.environ["PATH"], *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))]
    return shutil.which(name, path=os.pathsep.join(folders)) or pytest.skip(f"{name} is not installed")


class Server:
    """A process that can be stopped, frozen and started again."""

    def __init__(self, command, url, is_ready, stop=signal.SIGKILL, **options):
        self.command, self.url, self._is_ready, self._stop, self._options = command, url, is_ready, stop, options

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(self.command, **quiet, **self._options)
        try:
            wait_for(self._is_ready, self.command[0], ignoring=_NOT_YET)
        except BaseException:
            self.stop()
            raise

    def stop(self):
        if self.process.poll() is None:
            family = psutil.Process(self.process.pid).children(recursive=True) if self._stop == signal.SIGKILL else []
            self.process.send_signal(self._stop)
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        self.process.wait()


class Postgres(Server):
    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(f"{self.url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self.url}/{name}"


@contextmanager
def postgres(*settings):
    initdb, server = _program("initdb"), _program("postgres")
    user = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, "nobody")
        setup = [initdb, "-D", folder, "-A", "trust", "-U", "postgres", "-E", "UTF8", "--no-sync"]
        subprocess.run(setup, check=True, capture_output=True, cwd=folder, **user)
        port = free_port()
        command = [server, "-D", folder, "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F", *settings]
        url = f"postgresql://postgres@127.0.0.1:{port}"

        def is_ready():
            with psycopg.connect(f"{url}/postgres"):
                return True

        with Postgres(command, url, is_ready, signal.SIGINT, cwd=folder, **user) as instance:
            yield instance


def redis_server():
    port = free_port()
    command = [_program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    return Server(command, url := f"redis://127.0.0.1:{port}", redis.from_url(url).ping)


def mlflow_server(database_url, folder):
    """`mlflow-server` is the command of a whole MLflow, which has an environment of its own."""
    program, port = Path(_program("mlflow-server")).resolve(), free_port()
    command = [program, "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    url = f"http://127.0.0.1:{port}"
    return Server(
        [*command, "--backend-store-uri", database_url],
        url,
        lambda: httpx.get(f"{url}/health").is_success,
        env=os.environ | quiet,
        cwd=folder,
    )


@contextmanager
def seaweedfs():
    """Started by the compose file's own script. Yields the AWS_* variables that reach it."""
    _program("weed")
    ports = {f"{part}_PORT": str(free_port()) for part in ("MASTER", "VOLUME", "FILER", "S3")}
    access = {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummysecret",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['S3_PORT']}",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    addresses = (f"{access['AWS_ENDPOINT_URL']}/healthz", f"http://127.0.0.1:{ports['FILER_PORT']}/buckets/d2po/")
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | access | ports | {"DATA_DIR": folder, "S3_ADDRESS": "127.0.0.1"}
        with Server(
            ["sh", S3_SCRIPT], None, lambda: all(httpx.get(each).is_success for each in addresses), env=environment
        ):
            yield access


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
