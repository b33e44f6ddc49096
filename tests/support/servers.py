"""Throw-away PostgreSQL, Redis and SeaweedFS processes on loopback."""

import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import psycopg
import pytest
import redis

S3_SCRIPT = Path(__file__).parents[2] / "docker" / "seaweedfs.sh"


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


@contextmanager
def _running(command, stop=signal.SIGKILL, **options):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            for member in psutil.Process(process.pid).children(recursive=True) if stop == signal.SIGKILL else []:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            process.send_signal(stop)


class Postgres:
    def __init__(self, port):
        self.url = f"postgresql://postgres@127.0.0.1:{port}"

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(f"{self.url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self.url}/{name}"


@contextmanager
def postgres():
    initdb, server = _program("initdb"), _program("postgres")
    user = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, "nobody")
        setup = [initdb, "-D", folder, "-A", "trust", "-U", "postgres", "-E", "UTF8", "--no-sync"]
        subprocess.run(setup, check=True, capture_output=True, cwd=folder, **user)
        port = free_port()
        command = [server, "-D", folder, "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        with _running(command, signal.SIGINT, cwd=folder, **user):
            instance = Postgres(port)
            wait_for(instance.new_database, "PostgreSQL", ignoring=[psycopg.OperationalError])
            yield instance


@contextmanager
def redis_server():
    port = free_port()
    with _running([_program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]):
        url = f"redis://127.0.0.1:{port}"
        wait_for(redis.from_url(url).ping, "Redis", ignoring=[redis.ConnectionError])
        yield url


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
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        environment = os.environ | access | ports | {"DATA_DIR": folder, "S3_ADDRESS": "127.0.0.1"}
        stack.enter_context(_running(["sh", S3_SCRIPT], env=environment))
        for address in (
            f"{access['AWS_ENDPOINT_URL']}/healthz",
            f"http://127.0.0.1:{ports['FILER_PORT']}/buckets/d2po/",
        ):
            wait_for(
                lambda address=address: httpx.get(address).is_success, "SeaweedFS", ignoring=[httpx.TransportError]
            )
        yield access
