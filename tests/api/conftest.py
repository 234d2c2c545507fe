import httpx2
import pytest

from tests.support.results import ClinicDriver
from tests.support.servers import TIMEOUT_SECONDS


@pytest.fixture
def anonymous_client(idle_service):
    with httpx2.Client(base_url=idle_service.url, trust_env=False, timeout=TIMEOUT_SECONDS) as client:
        yield client


@pytest.fixture
def graders(idle_service, clinic_name, admin_client):
    """Return the drivers of three graders with named keys."""
    return [
        ClinicDriver.create_user(idle_service, clinic_name, "grade", f"Grader {number}")
        for number in (1, 2, 3)
    ]


@pytest.fixture
def coordinator(idle_service, clinic_name, admin_client):
    return ClinicDriver.create_user(idle_service, clinic_name, "coordinate", "Coordinator")


@pytest.fixture
def clinic_driver(idle_service, admin_client):
    return ClinicDriver(idle_service, admin_client)


@pytest.fixture
def site_drivers(idle_service, clinic_name, admin_client):
    """Return the drivers of two graders, whose keys are limited to the sites North and Süd."""
    return [
        ClinicDriver(idle_service, idle_service.create_client(clinic_name, "grade", sites=[name]))
        for name in ("North", "Süd")
    ]
