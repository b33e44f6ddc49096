from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select

from d2po_core.errors import ConflictError, Interrupted, NeedsSmallerPlan
from d2po_core.host import Recorder
from d2po_store import controls, ledger, schema
from d2po_store.attempts import Attempt, Fenced
from d2po_store.outcomes import Outcome
from d2po_store.replies import StoredReplies
from d2po_store.seats import Seats
from d2po_store.tables import LogRow, MetricsRow, Table
from tests.support.ledger import CRASHED, FAILED, FINISHED, age, claim, job, submit
from workers.runner import outcome_of


class Stopping(Recorder):
    def stop_requested(self):
        return True


def test_migrations_build_exactly_the_schema_of_the_tables(store):
    schema.migrate(store.settings.database_url.get_secret_value())  # a second run changes nothing
    with store.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Table.metadata) == []


def test_jobs_take_turns_at_a_server_and_share_what_they_bought(store):
    submit(store), submit(store)
    keys = claim(store, gpus=2)
    first, second = (StoredReplies(Attempt(store, *key[:2]), Stopping()) for key in keys)
    with first.turn_at("judge"):
        with pytest.raises(Interrupted), second.turn_at("judge"):
            pass
        with second.turn_at("another"):
            second.keep({"key": {"value": 1}}, {"calls": 1})
        first.keep({"key": {"value": 2}}, {})
        Seats(store).release(keys[0], CRASHED)
        with second.turn_at("judge"):
            second.keep({}, {"calls": 2})
    assert (first.recall(["key", "other"]), first.usage(), second.usage()) == ({"key": {"value": 1}}, {}, {"calls": 3})


def test_a_job_is_resumed_only_once_what_it_needs_is(store):
    needed = submit(store)
    dependant = submit(store, needs=[needed])
    Seats(store).release(claim(store)[0], FAILED)
    with pytest.raises(ConflictError, match="which ended as failed"), store.transition() as session:
        controls.resume(session, dependant)
    with store.transition() as session:
        assert [controls.resume(session, job_id).status for job_id in (needed, dependant)] == ["queued", "waiting"]
    Seats(store).release(claim(store)[0], FINISHED)
    assert (job(store, dependant).status, job(store, dependant).error) == ("queued", None)


def test_racing_workers_start_each_job_once(store):
    jobs = [submit(store) for _ in range(12)]

    def work(name):
        started = []
        for _ in range(300):
            for key in claim(store, name):
                started.append(key[0])
                Seats(store).release(key, FINISHED)
            if all(job(store, job_id).status.has_ended for job_id in jobs):
                break
        return started

    with ThreadPoolExecutor(4) as pool:
        assert sorted(job_id for started in pool.map(work, "abcd") for job_id in started) == jobs


def test_an_attempt_whose_lease_ran_out_changes_nothing_afterwards(store):
    job_id, seats = submit(store), Seats(store)
    [stale] = claim(store)
    seats.reclaim_expired()
    assert seats.renew(stale)
    age(store, stale, expires_at=1)
    seats.reclaim_expired()
    [fresh] = claim(store)
    assert (fresh, seats.renew(stale)) == ((job_id, 2, 0), None)
    with pytest.raises(Fenced):
        Attempt(store, job_id, 1).add_checkpoint(5, {"prefix": "p", "files": {}}, None)
    seats.release(stale, FAILED)
    assert job(store, job_id).status == "running"
    seats.release(fresh, FINISHED)
    assert (job(store, job_id).status, job(store, job_id).result) == ("succeeded", {"ok": True})


def test_a_cancelled_job_stays_cancelled_and_holds_its_device_until_its_process_is_gone(store):
    first, second = submit(store), submit(store)
    [key] = claim(store)
    with store.transition() as session:
        controls.cancel(session, first)
    assert not Seats(store).renew(key)
    assert claim(store) == []
    Seats(store).release(key, Outcome(ending="finished", artifacts={"model": {}}))
    assert (job(store, first).status, job(store, first).has_model) == ("cancelled", False)
    [key] = claim(store)
    Seats(store).release(key, FINISHED)
    with pytest.raises(ConflictError), store.transition() as session:
        controls.cancel(session, second)


def test_a_job_fails_after_three_crashes_without_a_checkpoint_and_stopping_is_no_crash(store):
    job_id = submit(store)
    for outcome in [CRASHED, CRASHED, *[Outcome(ending="interrupted")] * 3, "checkpoint", CRASHED, CRASHED]:
        [key] = claim(store)
        if outcome == "checkpoint":
            Attempt(store, *key[:2]).add_checkpoint(1, {"prefix": "p", "files": {}}, None)
        Seats(store).release(key, CRASHED if outcome == "checkpoint" else outcome)
    assert (job(store, job_id).attempt, job(store, job_id).error["code"]) == (8, "crashed")


def test_being_killed_for_memory_shrinks_the_plan_and_in_the_end_says_what_to_change(store):
    job_id = submit(store)
    for attempt in range(3):
        assert job(store, job_id).memory_failures == attempt
        Seats(store).release(claim(store)[0], Outcome(ending="killed_for_memory"))
    assert job(store, job_id).error["code"] == "out_of_memory"


def test_light_work_does_not_wait_behind_training(store):
    submit(store), submit(store)
    claim(store)
    check = submit(store, "check_dataset")
    assert claim(store) == [(check, 1, 0)]


@pytest.mark.parametrize(("outcome", "status"), [(FINISHED, "queued"), (FAILED, "failed")])
def test_a_job_waits_for_all_that_it_needs_and_fails_with_their_reason(store, outcome, status):
    checks = [submit(store, "check_dataset") for _ in range(2)]
    job_id = submit(store, needs=checks)
    downstream = submit(store, needs=[job_id])
    Seats(store).release(claim(store)[0], FINISHED)
    assert job(store, job_id).status == "waiting"
    Seats(store).release(claim(store)[0], outcome)
    assert job(store, job_id).status == status
    if status == "failed":
        assert "Line 3 is bad." in job(store, downstream).error["message"]


def test_a_parent_gives_up_its_slot_to_its_children_who_keep_its_turn(store):
    parent, later = submit(store), submit(store)
    Seats(store).release(claim(store)[0], Outcome(ending="finished", children=[{"kind": "evaluate"}] * 2))
    for outcome in (FAILED, FINISHED):
        assert job(store, parent).status == "waiting"
        [key] = claim(store)
        assert job(store, key[0]).parent_id == parent
        Seats(store).release(key, outcome)
    assert sorted(claim(store)) == [(parent, 2, 0), (later, 1, 0)]


def test_cancelling_a_parent_cancels_its_children(store):
    parent = submit(store)
    Seats(store).release(claim(store)[0], Outcome(ending="finished", children=[{"kind": "evaluate"}] * 2))
    claim(store)
    with store.transition() as session:
        controls.cancel(session, parent)
        assert [child.status for child in ledger.children_of(session, parent)] == ["cancelled"] * 2


def test_nodes_start_together_and_losing_one_ends_the_attempt_for_all(store):
    job_id = submit(store, nodes=2, gpus=2)
    assert claim(store, "a", 2) == []
    assert "2 worker(s) in pool 'default' with 2 GPU(s)" in job(store, job_id).waiting_for
    [lost], [survivor] = claim(store, "b", 2), claim(store, "a", 2)
    age(store, lost, expires_at=1, started_at=3)
    Seats(store).reclaim_expired()
    assert (job(store, job_id).status, Seats(store).renew(survivor)) == ("queued", None)
    age(store, survivor, started_at=2)
    Seats(store).release(survivor, CRASHED)
    assert (job(store, job_id).crashes, job(store, job_id).gpu_hours) == (1, pytest.approx(10, abs=0.05))


def test_rewinding_forgets_the_steps_after_the_last_checkpoint_and_old_checkpoints_go(store):
    submit(store)
    attempt = Attempt(store, *claim(store)[0][:2])
    for step in range(1, 6):
        attempt.add_metrics(step, {"loss": 1.0})
        if step < 4:
            store.objects.put(f"kept/{step}/file", b"x")
            attempt.add_checkpoint(step, {"prefix": f"kept/{step}", "files": {"file": 1}}, keep=2)
    assert attempt.rewind().folder["prefix"] == "kept/3"
    assert sorted(store.objects.sizes("kept")) == ["kept/2/file", "kept/3/file"]
    assert attempt.read(lambda session: sorted(session.scalars(select(MetricsRow.step)))) == [1, 2, 3]


def test_the_first_version_of_a_model_holds_and_any_text_can_be_logged(store):
    submit(store)
    attempt = Attempt(store, *claim(store)[0][:2])
    assert [attempt.pin_model("org/m", version) for version in "ab"] == ["a", "a"]
    attempt.add_logs(["nul \0 and half a pair \ud800"])
    assert attempt.read(lambda session: session.scalar(select(LogRow.line))) == "nul \ufffd and half a pair ?"


def test_no_number_of_jobs_that_cannot_start_hides_one_that_can(store, monkeypatch):
    monkeypatch.setattr("d2po_store.seats._QUEUE_HORIZON", 2)
    for _ in range(3):
        submit(store, gpus=8)
    runnable = submit(store)
    assert claim(store) == [(runnable, 1, 0)]


def test_ranks_that_run_out_of_memory_restart_with_a_smaller_plan_and_no_crash(store):
    job_id = submit(store)
    Seats(store).release(claim(store)[0], outcome_of(NeedsSmallerPlan()))
    queued = job(store, job_id)
    assert (queued.status, queued.memory_failures, queued.crashes) == ("queued", 1, 0)
