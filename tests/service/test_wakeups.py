import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.support import servers
from tests.support.deployments import clean_environment

# The worker's timer is not started, so only the broker can wake it. In its own process, as the listener never stops.
LISTEN = """
import os
from d2po.services.database import open_store
from d2po_store.views.jobs import Queue
from workers.service import WorkerService

worker = WorkerService(open_store())
worker.store.wakeups.ping()
worker._listen()
for queue in [*Queue, *Queue]:
    worker._woken.clear()
    worker.store.wakeups.send(queue)
    assert worker._woken.wait(20), queue
os._exit(0)
"""


@pytest.mark.parametrize("broker", ["embedded", "redis"])
def test_a_wake_up_reaches_the_worker_through_the_broker(tmp_path, broker):
    with ExitStack() as stack:
        url = (
            stack.enter_context(servers.redis_server()).url
            if broker == "redis"
            else f"sqla+sqlite:///{tmp_path}/broker"
        )
        urls = {"D2PO_BROKER_URL": url, "D2PO_DATABASE_URL": "sqlite://", "D2PO_STORAGE_URL": tmp_path.as_uri()}
        assert subprocess.run([sys.executable, "-c", LISTEN], env=clean_environment() | urls).returncode == 0
