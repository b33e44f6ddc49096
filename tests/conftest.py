import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from tests.support import servers
from tests.support.benchmark_files import lay_out_assets
from tests.support.hub_server import hub_server
from tests.support.judge_server import judge_server
from tests.support.runs import Lab
from tests.support.tiny import make_model

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)  # tiny models gain nothing from more, and test processes run side by side


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("FAIL_ON_SKIP"):
        report.outcome, report.longrepr = "failed", f"FAIL_ON_SKIP is set. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def model_root(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="session")
def tiny(model_root):
    return make_model(model_root / "tiny")


@pytest.fixture
def lab(tmp_path, tiny):
    return Lab(tmp_path, tiny)


@pytest.fixture(scope="session")
def postgres():
    with servers.postgres() as server:
        yield server


@pytest.fixture(scope="session")
def judges():
    with judge_server() as server:
        yield server


@pytest.fixture(scope="session")
def hub():
    with hub_server() as server:
        yield server


@pytest.fixture(scope="session")
def real_data():
    return _public("preferences")


@pytest.fixture(scope="session")
def judging():
    return _public("judging")


@pytest.fixture(scope="session")
def asset_folder(judging, tmp_path_factory):
    return lay_out_assets(judging, tmp_path_factory.mktemp("assets"))


def _public(name):
    """Public files, which are not ours to ship."""
    folder = Path(__file__).parents[2] / "shared" / "data" / name
    return folder if folder.is_dir() else pytest.skip(f"the public {name} files are not beside the checkout")
