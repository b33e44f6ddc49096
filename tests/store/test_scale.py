"""Counts SQLite's own steps, which unlike seconds are the same on every machine."""

import pytest
from sqlalchemy import event

from d2po_store import controls, deletion
from d2po_store.seats import Seats
from tests.support.ledger import FINISHED, claim, control, copy_job, submit


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_a_jobs_life_costs_the_same_among_many_others(store):
    steps = []
    event.listen(store.engine, "checkout", lambda connection, *_: connection.set_progress_handler(count, 10))

    def count():
        steps.append(None)

    def cost():
        steps.clear()
        first = submit(store, spec={"model": "org/model"})
        second = submit(store, needs=[first], spec={"model": f"job:{first}"})
        for job_id in (second, first):
            control(store, controls.cancel, job_id)
        for job_id in (first, second):
            control(store, deletion.delete_job, job_id)
        return len(steps)

    ended = submit(store, spec={"model": "org/model"})
    Seats(store).release(claim(store)[0], FINISHED)
    queued = submit(store, spec={"model": f"job:{ended}"})
    alone = cost()
    with store.write() as session:
        for job_id in (ended, queued):
            copy_job(session, job_id, 2000)
    assert cost() < 1.2 * alone
