import json
from contextlib import ExitStack

import pytest

from tests.support import servers
from tests.support.deployments import Deployment, production_settings
from tests.support.judge_server import JUDGE_KEY
from tests.support.tiny import EXAMPLE_DATA


@pytest.fixture(scope="session")
def s3():
    with servers.seaweedfs() as access:
        yield access


@pytest.fixture(scope="session")
def deploy(request, tmp_path_factory, model_root, judges, hub):
    def start(kind, stack, **settings):
        registered = {
            name: {"base_url": judges.url, "model": name, "api_key": JUDGE_KEY} for name in ("likes-short", "broken")
        }
        folder = tmp_path_factory.mktemp(kind)
        common = {
            "D2PO_MODEL_ROOTS": str(model_root),
            "D2PO_JUDGES": json.dumps(registered),
            "D2PO_LEASE_SECONDS": "6",
            "D2PO_MAX_UPLOAD_BYTES": str(2**21),
            "D2PO_SCRATCH_DIR": str(tmp_path_factory.mktemp("scratch")),
            "XDG_CONFIG_HOME": str(folder / "config"),
            "D2PO_BUCKETS": json.dumps({"lake": (folder / "bucket").as_uri()}),
            "D2PO_GITHUB_URL": hub.url,
            "HF_ENDPOINT": hub.url,
            "HF_TOKEN": "dummy",
            "OMP_NUM_THREADS": "1",
            "CUDA_VISIBLE_DEVICES": "",
        }
        if kind == "production":
            postgres, redis = request.getfixturevalue("postgres"), stack.enter_context(servers.redis_server())
            common |= production_settings(postgres, redis, request.getfixturevalue("s3"))
            common |= {"D2PO_BUCKETS": json.dumps({"lake": "s3://d2po/lake"})}
        deployment = stack.enter_context(Deployment(folder, common | settings, embedded=kind == "embedded"))
        deployment.dataset = deployment.client.upload(EXAMPLE_DATA).id
        return deployment

    return start


@pytest.fixture(scope="module", params=["embedded", "production"])
def service(request, deploy):
    with ExitStack() as stack:
        yield deploy(request.param, stack)


@pytest.fixture
def spec_for(tiny):
    def make(service, **training):
        quick = {"batch_size": 8, "learning_rate": 3e-3, "precision": "fp32", "validation_fraction": 0.2}
        return {"model": tiny.name, "dataset": service.dataset, "training": quick | training}

    return make
