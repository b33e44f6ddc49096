import pytest
from hypothesis import given
from hypothesis import strategies as st

from d2po_core.specs import Resources
from d2po_store.placement import Request, place
from d2po_store.views.jobs import Queue
from d2po_store.views.workers import Gpu, Worker
from workers.devices import parse_gpus


def worker(name, gpus="", memory=80, pool="default", address="127.0.0.1"):
    devices = [Gpu(id=gpu, name="", memory_gb=memory) for gpu in gpus]
    return Worker(id=name, pool=pool, queues=list(Queue), gpus=devices, address=address)


def decide(wishes, workers, taken=""):
    requests = [Request(str(number), Queue.MAIN, Resources(**wish)) for number, wish in enumerate(wishes)]
    return [places for _, places in place(requests, workers, set(taken))]


@pytest.mark.parametrize(
    ("wish", "expected"),
    [
        ({}, ("small", "a")),
        ({"gpus": 0}, ("cpu", "")),
        ({"gpus": 2}, ("large", "bc")),
        ({"min_gpu_memory_gb": 40}, ("large", "b")),
        ({"pool": "other"}, ("apart", "")),
    ],
    ids=str,
)
def test_a_job_goes_only_where_it_fits(wish, expected):
    workers = [worker("cpu"), worker("small", "a", 24), worker("large", "bcd"), worker("apart", pool="other")]
    [[found]] = decide([wish], workers)
    assert (found.worker_id, "".join(found.gpus)) == expected


@pytest.mark.parametrize("wish", [{"gpus": 3}, {"min_gpu_memory_gb": 141}, {"pool": "none"}, {"nodes": 2}], ids=str)
def test_a_job_that_no_worker_can_run_says_so_and_blocks_nobody(wish):
    reason, following = decide([wish, {}], [worker("w", "ab"), worker("unreachable", "cd", address=None)])
    assert "a worker that can run it" in reason
    assert following[0].gpus == ("a",)


def test_small_jobs_do_not_take_the_gpus_that_an_earlier_large_job_waits_for():
    large, small, smaller = decide([{"gpus": 4}, {}, {}], [worker("w", "abcd"), worker("v", "e")], taken="a")
    assert (large, small[0].gpus, smaller) == ("free GPUs", ("e",), "free GPUs")


@given(
    st.lists(st.fixed_dictionaries({"gpus": st.integers(1, 3), "nodes": st.integers(1, 2)}), max_size=6),
    st.lists(st.sets(st.sampled_from("abcdefgh"), max_size=4).map(sorted), max_size=4),
    st.sets(st.sampled_from("abcdefgh"), max_size=3),
)
def test_no_gpu_is_given_twice_even_if_two_workers_advertise_it(wishes, advertised, taken):
    given_out = list(taken)
    workers = [worker(str(number), gpus) for number, gpus in enumerate(advertised)]
    for wish, places in zip(wishes, decide(wishes, workers, taken), strict=True):
        if not isinstance(places, str):
            assert [len(each.gpus) for each in places] == [wish["gpus"]] * wish["nodes"]
            given_out += [gpu for each in places for gpu in each.gpus]
    assert len(given_out) == len(set(given_out))


@pytest.mark.parametrize(("visible", "expected"), [(None, "ab"), ("1", "b"), ("GPU-a", "a"), ("", ""), ("-1", "")])
def test_a_worker_advertises_only_its_visible_gpus(visible, expected):
    gpus = parse_gpus("0, GPU-a, 81559, NVIDIA H100\n1, GPU-b, 81559, NVIDIA H100, PCIe\n", visible)
    assert [(gpu.id, gpu.memory_gb) for gpu in gpus] == [(f"GPU-{letter}", 80) for letter in expected]
