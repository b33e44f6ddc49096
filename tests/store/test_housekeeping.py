import io
import os
import time
from datetime import timedelta

import pytest
from sqlalchemy import select, text

from d2po_core.errors import ConflictError
from d2po_core.specs import Reading
from d2po_store import controls, datasets, deletion, models, schema
from d2po_store.attempts import Attempt
from d2po_store.chores.retention import apply_retention
from d2po_store.outcomes import Outcome
from d2po_store.seats import Seats
from d2po_store.tables import JobRow, MentionRow, ProjectRow
from d2po_store.trash import empty_trash, registering
from tests.support.ledger import CRASHED, FINISHED, claim, control, job, submit


def finished(store, spec=None, *, file="weights", steps=(), result=None, days_ago=0):
    """A training job with a model and checkpoints."""
    job_id = submit(store, spec={"training": {"checkpoint_every": None}} | (spec or {}))
    attempt = Attempt(store, *(key := claim(store)[0])[:2])
    for step in steps:
        attempt.add_checkpoint(step, stored(attempt, f"checkpoint-{step}"), None)
    artifacts = {"model": stored(attempt, "model", file)}
    Seats(store).release(key, Outcome(ending="finished", artifacts=artifacts, result=result))
    with store.write() as session:
        session.get(JobRow, job_id).finished_at -= timedelta(days=days_ago)
    return job_id


def stored(attempt, name, file="weights"):
    attempt.store.objects.put(attempt.key(f"{name}/{file}"), b"12345")
    return {"prefix": attempt.key(name), "files": {file: 5}}


def left_of(store, job_id):
    empty_trash(store)
    return sorted(key.split("/", 2)[2].rpartition("/")[0] for key in store.objects.sizes(f"jobs/{job_id}"))


def alias(store, name, model):
    with store.transition() as session:
        models.set_alias(session, name, model)


def test_what_a_dead_attempt_left_goes_and_nothing_else(store, tmp_path):
    job_id = submit(store)
    dead = Attempt(store, *(key := claim(store)[0])[:2])
    dead.add_checkpoint(1, stored(dead, "checkpoint-1"), None)
    stored(dead, "checkpoint-10")
    (half_written := tmp_path / "objects" / dead.key("model#1")).touch()
    Seats(store).release(key, CRASHED)
    stored(Attempt(store, *claim(store)[0][:2]), "checkpoint-2")
    store.objects.put("jobs/unknown/attempt-1/model/weights", b"of a database that was restored")
    assert left_of(store, job_id) == ["attempt-1/checkpoint-1", "attempt-2/checkpoint-2"]
    assert (job(store, job_id).stored_bytes, half_written.exists()) == (10, False)
    stored(dead, "model")  # it was only frozen
    Seats(store).release(key, FINISHED)
    assert left_of(store, job_id) == ["attempt-1/checkpoint-1", "attempt-2/checkpoint-2"]
    assert left_of(store, "unknown") == ["attempt-1/model"]


def test_a_job_is_deleted_only_once_nothing_needs_it(store):
    def refusal():
        with pytest.raises(ConflictError) as refused:
            control(store, deletion.delete_job, base)
        return str(refused.value)

    base = finished(store, steps=[1])
    named = {"model": f"job:{base}"}
    adapter = finished(store, named, file="adapter_config.json", result={"base_model": {"name": f"job:{base}"}})
    whole = finished(store, named)
    assert f"job {adapter} is built on it" in refusal()
    control(store, deletion.delete_job, adapter)
    for spec, reason in ((named, "is queued, uses it"), ({"model": f"job:{whole}"}, f"through job {whole}")):
        user = submit(store, "evaluate", spec=spec)
        assert reason in refusal()
        control(store, controls.cancel, user)
    alias(store, "production", f"job:{base}@1")
    assert "alias 'production'" in refusal()
    alias(store, "production", f"job:{whole}")
    submit(store, spec={"labels": {"like": base}})
    with store.write() as session:
        session.add(ProjectRow(name="other", limits={}))
    submit(store.within("other"), spec={"rubric": base})
    control(store, deletion.delete_job, base)
    assert (left_of(store, base), left_of(store, whole)) == ([], ["attempt-1/model"])


def test_what_jobs_named_before_the_index_existed_stays_protected(store):
    base = finished(store, steps=[1, 2, 3])
    adapter = finished(store, file="adapter_config.json", result={"base_model": {"name": f"job:{base}@1"}})
    user = submit(store, spec={"model": f"job:{base}@2"})

    def mentions():
        with store.read() as session:
            return set(session.execute(select(MentionRow.__table__)))

    indexed = mentions()
    assert {(f"{base}@1", True, adapter), (f"{base}@2", False, user), (f"model=job:{base}@2", False, user)} <= indexed
    with store.write() as session:
        for added in ("TABLE mentions", "INDEX ix_datasets_sha256", "INDEX ix_jobs_in_line"):
            session.execute(text(f"DROP {added}"))
        session.execute(text("CREATE INDEX ix_jobs_status_queue_turn ON jobs (status, queue, turn)"))
        session.execute(text("UPDATE alembic_version SET version_num = '0006'"))
    schema.migrate(store.settings.database_url.get_secret_value(), "0007")
    assert mentions() == indexed


def test_by_default_only_caches_expire(store, tmp_path):
    timed, recent = finished(store, steps=[1], days_ago=31), finished(store, steps=[1], days_ago=29)
    asked_for = finished(store, {"training": {"checkpoint_every": 1}}, steps=[1], days_ago=9999)
    for name, days in (("old", 31), ("new", 29)):
        store.objects.put(f"cache/{name}", b"")
        os.utime(tmp_path / "objects/cache" / name, (time.time() - days * 86_400,) * 2)
    apply_retention(store)
    assert [len(left_of(store, each)) for each in (timed, recent, asked_for)] == [1, 2, 2]
    assert list(store.objects.sizes("cache")) == ["cache/new"]


def test_retention_spares_what_an_alias_or_an_unfinished_job_names(store):
    store.settings.keep_jobs_days, store.settings.keep_checkpoints_days = 10, 1
    unused, named = finished(store, days_ago=11), finished(store, steps=[1, 2, 3, 30], days_ago=11)
    alias(store, "best", f"job:{named}@2")
    submit(store, spec={"model": f"job:{named}@30"})
    apply_retention(store)
    assert left_of(store, unused) == []
    assert left_of(store, named) == [f"attempt-1/{name}" for name in ("checkpoint-2", "checkpoint-30", "model")]


def test_an_upload_that_gets_no_row_leaves_no_object(store):
    uploads = [datasets.add_upload(store, "n", io.BytesIO(b"rows"), Reading(), "key").id for _ in range(2)]
    with pytest.raises(ZeroDivisionError), registering(store, "datasets/lost/upload", io.BytesIO(b"rows")):
        raise ZeroDivisionError
    empty_trash(store)
    assert list(store.objects.sizes("datasets")) == [f"datasets/{uploads[1]}/upload"]
