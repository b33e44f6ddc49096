"""The client and the command reach every route of the API."""

import pytest

from tests.support.receiver import receiver
from tests.support.tiny import EXAMPLE_DATA
from tests.support.tours.calls import tour_client
from tests.support.tours.commands import tour_commands
from tests.support.tours.coverage import all_routes, commands_missing_from, successes_by_route
from tests.support.tours.project import SMALL, Project

pytestmark = pytest.mark.parametrize("service", ["embedded"], indirect=True)

# A probe, the second half of a slow preview, and one file where the whole model can be had.
WITHOUT_A_METHOD = {"GET /healthz", "GET /jobs/{job_id}/preview", "GET /jobs/{job_id}/model/files/{name}"}


@pytest.fixture(scope="module")
def project(service, tiny):
    with receiver() as hooks:
        yield Project(service, tiny.folder, hooks.url, SMALL).fill(EXAMPLE_DATA)


def routes_left_out_by(tour, service):
    before = successes_by_route(service)
    tour()
    called = successes_by_route(service) - before
    called["GET /metrics"] -= 1  # the first count's own
    return all_routes(service) - set(+called)


def test_the_client_reaches_every_route(project, service):
    assert routes_left_out_by(lambda: tour_client(service.client, project), service) <= WITHOUT_A_METHOD
    assert "py.warnings" not in service.log.read_text()


def test_the_command_reaches_every_resource(project, service):
    lines = {}
    left_out = routes_left_out_by(lambda: lines.update(tour_commands(project)), service)
    assert commands_missing_from(lines) == {"serve", "api", "demo"}  # they have tests of their own
    assert left_out - WITHOUT_A_METHOD == {
        "GET /jobs/{job_id}/analysis",  # `files` saves it
        "GET /jobs/{job_id}/evaluations",  # `list --parent` has them
        "GET /jobs/{job_id}/model/files",  # `links` has them
        "GET /jobs/{job_id}/preview/samples",  # for the dashboard's slider
    }
