"""Real processes are killed, stopped and cancelled in the middle of a job."""

import sys
from contextlib import ExitStack

import pytest
import torch

from d2po_store.tables import JobRow
from tests.support.runs import weights
from tests.support.servers import is_alive, wait_for

LONG = {"max_steps": 150, "batch_size": 4, "learning_rate": 1e-4}


def reach(service, job_id, step):
    wait_for(lambda: list(service.client.metrics(job_id, after=step - 1)), f"step {step}")


def losses(service, job_id):
    return [(step.step, step.loss) for step in service.client.metrics(job_id)]


def resumed_after(service, job_id):
    return [event.data["step"] for event in service.client.events(job_id) if event.kind == "resumed"]


def assert_gone(processes):
    assert processes
    wait_for(lambda: not any(map(is_alive, processes)), "the job's processes to end", 20)


def test_a_job_outlives_a_pause_and_a_damaged_checkpoint_with_the_same_result(service, spec_for, tmp_path):
    client, spec = service.client, spec_for(service, checkpoint_every=20, **LONG | {"max_steps": 400})
    job, store = client.submit(spec), service.store()
    reach(service, job.id, 25)
    client.pause(job.id)
    wait_for(lambda: client.job(job.id).status == "paused", "the pause")
    *_, sound, latest = client.checkpoints(job.id)
    assert latest.step == len(losses(service, job.id))
    key = f"jobs/{job.id}/attempt-1/checkpoint-{latest.step}/__0_0.distcp"
    content = store.objects.get(key)
    store.objects.put(key, content[:-999] + bytes([content[-999] ^ 1]) + content[-998:])
    client.resume(job.id)

    job = client.wait(job.id, timeout=300)
    unbroken = client.wait(client.submit(spec).id, timeout=300)
    assert (job.status, job.attempt, resumed_after(service, job.id)) == ("succeeded", 2, [sound.step])
    assert "checkpoint_damaged" in [event.data.get("code") for event in client.events(job.id)]
    assert losses(service, job.id) == losses(service, unbroken.id)
    assert unbroken.result["reference_pairs_computed"] == 0
    torch.testing.assert_close(
        *(weights(client.download(each.id, tmp_path / each.id)) for each in (job, unbroken)), rtol=0, atol=0
    )


def test_a_job_checkpoints_when_its_worker_stops_and_when_its_time_is_up(service, spec_for):
    client = service.client
    job = client.submit(spec_for(service, max_steps=10**6, learning_rate=1e-6) | {"time_limit_seconds": 10**6})
    reach(service, job.id, 2)
    service.worker.terminate()
    assert service.worker.wait(60) == 0
    with service.store().write() as session:  # as if it had run for long
        session.get(JobRow, job.id).seconds_run = 10**6
    service.worker = service.start_worker()
    job = client.wait(job.id, timeout=120)
    assert (job.error.code, job.attempt) == ("time_limit", 2)
    first, second = client.checkpoints(job.id)
    assert (resumed_after(service, job.id), second.step) == ([first.step], len(losses(service, job.id)))


def test_a_job_that_hangs_again_and_again_fails(deploy, spec_for):
    with ExitStack() as stack:
        service = deploy("embedded", stack, D2PO_STALL_SECONDS="8", D2PO_MAX_CRASHES="2")
        job, hung = service.client.submit(spec_for(service)), set()
        for now in service.client.watch(job.id, every=0.05):
            for process in set(service.runners(now.id)) - hung:
                process.suspend()
                hung.add(process)
        assert (now.error.code, now.attempt) == ("crashed", 2)
        assert "no progress" in now.error.message
        assert_gone(hung)


def test_cancelling_ends_the_process_while_light_work_never_waits(service, spec_for, tmp_path):
    client = service.client
    running, queued = (client.submit(spec_for(service, max_steps=10**6)) for _ in range(2))
    reach(service, running.id, 2)
    (tmp_path / "rows").write_text("{}")
    assert client.upload(tmp_path / "rows").status == "invalid"
    assert client.job(queued.id).waiting_for == "free workers"
    assert client.job(running.id).progress.total == 10**6
    processes = service.runners(running.id)
    assert [client.cancel(job.id).status for job in (queued, running, running)] == ["cancelled"] * 3
    steps = losses(service, running.id)
    assert_gone(processes)
    assert (losses(service, running.id), client.job(queued.id).attempt) == (steps, 0)


def listening_addresses(processes):
    return {each.laddr.ip for process in processes for each in process.net_connections() if each.status == "LISTEN"}


def test_two_workers_run_a_two_node_job_and_it_outlives_one_of_them(deploy, spec_for):
    with ExitStack() as stack:
        service = deploy("production", stack, D2PO_WORKER_ADDRESS="127.0.0.1")
        client, spec = service.client, spec_for(service, checkpoint_every=10, **LONG | {"max_steps": 50})
        job = client.submit(spec | {"resources": {"nodes": 2}})
        alone = client.wait(client.submit(spec).id, timeout=300)
        assert "needs 2 worker(s)" in client.job(job.id).waiting_for
        second = service.start_worker()
        wait_for(lambda: list(client.checkpoints(job.id)), "a checkpoint")
        processes = service.runners(job.id) + service.runners(job.id, second)
        assert listening_addresses(processes) == {"127.0.0.1"}
        service.kill(second)
        assert_gone(processes)
        service.start_worker()
        assert client.wait(job.id, timeout=300).status == "succeeded"
        assert resumed_after(service, job.id)
        assert dict(losses(service, job.id)) == pytest.approx(dict(losses(service, alone.id)), abs=1e-4)


def test_a_worker_with_two_gpus_starts_a_rank_for_each(deploy, spec_for, tmp_path):
    """The GPUs are made up, so the ranks fall back to the CPU and the job says so."""
    listing = tmp_path / "nvidia-smi"
    listing.write_text(f"#!{sys.executable}\nfor n in 0, 1: print(f'{{n}}, GPU-made-up-{{n}}, 81559, Made up')\n")
    listing.chmod(0o755)
    with ExitStack() as stack:
        service = deploy("embedded", stack, PATH=str(tmp_path), CUDA_VISIBLE_DEVICES="0,1")
        assert [len(worker.gpus) for worker in service.client.workers()] == [2]
        job = service.client.submit(spec_for(service, max_steps=3) | {"resources": {"gpus": 2}})
        job = service.client.wait(job.id, timeout=300)
        events = " ".join(event.message for event in service.client.events(job.id))
        assert job.status == "succeeded"
        assert "on 2 cpu device(s)" in events
        assert "cannot use" in events
        assert job.gpu_hours == pytest.approx(2 * (job.finished_at - job.started_at).total_seconds() / 3600, rel=0.2)
