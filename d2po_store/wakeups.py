"""Celery carries wake-ups only. One that is lost or repeated changes nothing but the delay."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from celery import Celery
from sqlalchemy import create_engine, text
from sqlalchemy.exc import OperationalError

from d2po_store.views.jobs import Queue

WAKE_TASK = "d2po.wake"
_EMBEDDED = "sqla+"
_STALE_SECONDS = 60
logger = logging.getLogger(__name__)


class Wakeups:
    def __init__(self, broker_url: str) -> None:
        self._url = broker_url
        self._unsent: set[Queue] = set()
        self._sender = ThreadPoolExecutor(1, "wake-up sender")
        self.celery: Any = Celery("d2po", broker=broker_url, set_as_current=False)
        self.celery.conf.update(
            task_ignore_result=True,
            task_publish_retry=False,
            worker_enable_remote_control=False,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
        )
        if broker_url.startswith(_EMBEDDED):
            from kombu.transport.sqlalchemy import Transport

            Transport.polling_interval = 0.1  # as a transport option it would be passed on to create_engine
        else:
            self.celery.conf.broker_transport_options = {
                "socket_timeout": 2,
                "socket_connect_timeout": 2,
                "max_retries": 0,
            }

    def send(self, queue: Queue) -> None:
        """In the background, so that a frozen broker delays no caller."""
        if queue not in self._unsent:
            self._unsent.add(queue)
            self._sender.submit(self._publish, queue)

    def _publish(self, queue: Queue) -> None:
        self._unsent.discard(queue)
        try:
            self.celery.send_task(WAKE_TASK, queue=queue.value, expires=_STALE_SECONDS)
        except Exception as error:  # each transport has its own errors, and none of them may fail a committed change
            logger.warning(
                "The broker took no wake-up (%s). Workers will find the job by themselves.", type(error).__name__
            )

    def ping(self) -> None:
        with closing(self.celery.connection_for_write()) as connection:
            connection.ensure_connection(max_retries=0)
            for queue in Queue:
                connection.default_channel.queue_declare(queue.value)

    def prune(self) -> None:
        """The embedded broker keeps every message that it has delivered."""
        if not self._url.startswith(_EMBEDDED):
            return
        engine = create_engine(self._url.removeprefix(_EMBEDDED))
        try:
            with engine.begin() as connection:
                connection.execute(text("DELETE FROM kombu_message WHERE NOT visible"))
        except OperationalError as error:
            logger.warning("The embedded broker was not pruned: %s", error.orig)
        engine.dispose()
