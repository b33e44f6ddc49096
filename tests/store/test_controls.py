"""Pausing, priorities, time limits and quotas, in the ledger."""

from contextlib import suppress
from functools import partial

import pytest

from d2po_core.host import Recorder
from d2po_store import controls, ledger
from d2po_store.attempts import Attempt
from d2po_store.outcomes import Outcome
from d2po_store.replies import StoredReplies
from d2po_store.seats import Seats
from d2po_store.tables import DeliveryRow, ProjectRow, WebhookRow
from d2po_store.views.jobs import JobChange
from tests.support.ledger import CRASHED, FAILED, FINISHED, age, claim, connect, control, job, submit

STOPPED = Outcome(ending="interrupted")


def limit(store, project="default", **limits):
    with store.write() as session:
        session.merge(ProjectRow(name=project, limits=limits))
    return store.within(project)


@pytest.mark.parametrize("outcome", [STOPPED, CRASHED])
def test_a_running_job_is_paused_once_it_has_stopped_and_gives_up_its_slot(store, outcome):
    first, second = submit(store), submit(store)
    [key] = claim(store)
    assert control(store, controls.pause, first).status == "running"
    assert Seats(store).renew(key) == "pause"
    Seats(store).release(key, outcome)
    assert (job(store, first).status, claim(store)) == ("paused", [(second, 1, 0)])
    assert control(store, controls.resume, first).status == "queued"


def test_resuming_a_job_that_is_still_pausing_undoes_the_pause(store):
    job_id = submit(store)
    [key] = claim(store)
    control(store, controls.pause, job_id), control(store, controls.resume, job_id)
    Seats(store).release(key, STOPPED)
    assert job(store, job_id).status == "queued"


def test_a_pause_reaches_the_children_that_a_job_makes_while_it_stops(store):
    parent = submit(store)
    [key] = claim(store)
    control(store, controls.pause, parent)
    Seats(store).release(key, Outcome(ending="finished", children=[{"kind": "evaluate"}]))
    assert (job(store, parent).status, claim(store)) == ("paused", [])
    assert control(store, controls.resume, parent).status == "waiting"
    Seats(store).release(claim(store)[0], FINISHED)
    assert claim(store) == [(parent, 2, 0)]


@pytest.mark.parametrize(("outcome", "status"), [(FINISHED, "paused"), (FAILED, "failed")])
def test_a_paused_job_is_not_started_by_what_it_waited_for_but_fails_with_it(store, outcome, status):
    dependant = submit(store, needs=[submit(store)])
    control(store, controls.pause, dependant)
    Seats(store).release(claim(store)[0], outcome)
    assert job(store, dependant).status == status


def test_a_higher_priority_starts_first_and_can_be_changed(store):
    plain, urgent, raised = submit(store), submit(store, spec={"priority": 5}), submit(store, spec={"priority": -1})
    control(store, partial(controls.amend, change=JobChange(priority=9)), raised)
    for expected in (raised, urgent, plain):
        [key] = claim(store)
        assert key[0] == expected
        Seats(store).release(key, FINISHED)


def test_the_time_limit_counts_all_attempts_and_resuming_renews_it(store):
    job_id, seats = submit(store, spec={"time_limit_seconds": 5400}), Seats(store)
    for order in ("go", "time_limit"):
        [key] = claim(store)
        age(store, key, started_at=1)
        assert seats.renew(key) == order
        seats.release(key, STOPPED)
    assert job(store, job_id).error["code"] == "time_limit"
    control(store, controls.resume, job_id)
    assert seats.renew(claim(store)[0]) == "go"


def test_a_worker_that_is_killed_while_it_stops_costs_its_job_no_crash(store):
    job_id = submit(store)
    [key] = claim(store)
    Seats(store).withdraw("w")
    age(store, key, expires_at=1)
    Seats(store).reclaim_expired()
    assert (job(store, job_id).status, job(store, job_id).crashes) == ("queued", 0)


def test_a_worker_for_one_job_is_given_only_one_however_many_gpus_it_has(store):
    first, _, check = submit(store), submit(store), submit(store, "check_dataset")
    for _ in range(2):
        connect(store, gpus=4, takes_one_job=True)
        Seats(store).assign(None)
    assert {seat.job_id for seat in Seats(store).take("w")} == {first, check}


def test_a_project_at_its_quota_of_running_jobs_holds_up_no_other(store):
    small, whole = limit(store, "small", max_running_jobs=1), store.within(None)
    first, held, other = submit(small), submit(small), submit(store)
    assert {key[0] for key in claim(whole, gpus=4)} == {first, other}
    assert "quota of 1 running" in job(small, held).waiting_for


def test_a_job_whose_checkpoints_pass_the_quota_pauses_and_loses_none(store):
    job_id = submit(limit(store, max_stored_bytes=15))
    [key] = claim(store)
    for step, order in ((1, "go"), (2, "pause")):
        Attempt(store, *key[:2]).add_checkpoint(step, {"prefix": f"p{step}", "files": {"file": 10}}, None)
        assert Seats(store).renew(key) == order
    Seats(store).release(key, STOPPED)
    control(store, controls.resume, job_id)
    assert claim(store) == []
    assert "stored bytes" in job(store, job_id).waiting_for


def test_a_failed_access_check_fails_its_job_with_its_own_error_and_is_resumed_with_it(store):
    with store.transition() as session:
        job_id = ledger.submit(session, {"kind": "train"}, first=[{"kind": "check_access"}]).id
    Seats(store).release(claim(store)[0], FAILED)
    assert (job(store, job_id).error, job(store, job_id).attempt) == (FAILED.error, 0)
    control(store, controls.resume, job_id)
    Seats(store).release(claim(store)[0], FINISHED)
    assert claim(store) == [(job_id, 1, 0)]


def test_a_notice_is_written_with_its_change_or_not_at_all(store):
    with store.write() as session:
        session.add(
            WebhookRow(id="h", project="default", url="", events=["job.cancelled"], secret="", may_be_private=False)
        )
    undone, done, foreign = submit(store), submit(store), submit(other := limit(store, "other"))
    with suppress(ZeroDivisionError), store.transition() as session:
        controls.cancel(session, undone)
        session.flush()
        raise ZeroDivisionError
    control(store, controls.cancel, done), control(other, controls.cancel, foreign)
    with store.within(None).read() as session:
        assert [row.payload["data"]["id"] for row in session.query(DeliveryRow)] == [done]


def test_kept_verdicts_are_each_projects_own(store):
    jobs = [submit(store), submit(limit(store, "other"))]
    own, foreign = (StoredReplies(Attempt(store.within(None), each, 1).in_its_project(), Recorder()) for each in jobs)
    own.keep({"key": {"value": 1}}, {})
    assert foreign.recall(["key"]) == {}
    foreign.keep({"key": {"value": 2}}, {})
    assert [each.recall(["key"])["key"] for each in (own, foreign)] == [{"value": 1}, {"value": 2}]
