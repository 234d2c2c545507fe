import pytest

from tests.camera.workstation import CameraWorkstation
from tests.support.service import Service


@pytest.fixture(scope="package")
def shared_service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("service")) as service:
        yield service


@pytest.fixture
def service(shared_service):
    """Return the shared service, restarted if an earlier test left it stopped."""
    if shared_service.api.poll() is not None:
        shared_service.start()
    return shared_service


@pytest.fixture
def workstation(service, tmp_path):
    with CameraWorkstation(service, tmp_path) as workstation:
        yield workstation
