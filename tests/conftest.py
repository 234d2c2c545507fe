"""Fixtures that several test packages share."""

import atexit
import gc
import os
import shutil
from contextlib import ExitStack, contextmanager
from uuid import uuid4

import cv2
import pytest
import skimage.data
from hypothesis import settings

from retina_screening.config import Settings
from retina_screening.context import AppContext
from tests.support.servers import PostgresServer, RedisServer
from tests.support.service import Service

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")
# No test or subprocess may query the EC2 instance metadata service for credentials.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the fault and Schemathesis tests at full size")


def pytest_collection_finish():
    gc.freeze()  # the imported modules have millions of objects, which every full collection would traverse
    atexit.register(gc.unfreeze)  # otherwise extension modules report leaks at exit


@pytest.fixture(scope="session")
def create_postgres_database():
    with PostgresServer() as postgres:
        yield postgres.create_database


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def database_backend(request):
    return request.param


@pytest.fixture(scope="session")
def create_database_url(database_backend, request):
    """Return a factory of empty databases. It returns None for SQLite, which selects the embedded one."""
    if database_backend == "postgresql":
        return request.getfixturevalue("create_postgres_database")
    return lambda template_url=None: None


@pytest.fixture(scope="session")
def start_service(create_database_url, tmp_path_factory):
    """Return a context manager that runs the embedded service, or one on PostgreSQL and Redis."""

    @contextmanager
    def run_service(**overrides):
        with ExitStack() as stack:
            if database_url := create_database_url():
                redis = stack.enter_context(RedisServer())
                overrides |= {"database_url": database_url, "broker_url": redis.url}
            yield stack.enter_context(Service(tmp_path_factory.mktemp("service"), **overrides))

    return run_service


@pytest.fixture(scope="session")
def idle_service_cache():
    """Keep one service per backend. pytest would restart it whenever `database_backend` changes."""
    with ExitStack() as stack:
        yield {}, stack


@pytest.fixture(scope="session")
def idle_service(idle_service_cache, database_backend, start_service):
    """Return a service without workers, so that every upload stays queued."""
    services_by_backend, stack = idle_service_cache
    if database_backend not in services_by_backend:
        services_by_backend[database_backend] = stack.enter_context(start_service(workers=0))
    return services_by_backend[database_backend]


@pytest.fixture
def clinic_name():
    return f"Clinic {uuid4()}"


@pytest.fixture
def admin_client(idle_service, clinic_name):
    return idle_service.create_client(clinic_name)


@pytest.fixture(scope="session")
def template_settings(create_database_url, tmp_path_factory):
    """Return the settings of a migrated, empty database. Copying it is faster than migrating another."""
    directory = tmp_path_factory.mktemp("template")
    context = AppContext(Settings(data_dir=directory, database_url=create_database_url()))
    context.migrate()
    context.database.engine.dispose()
    return context.settings


@pytest.fixture
def context(create_database_url, template_settings, tmp_path):
    shutil.copytree(template_settings.data_dir, tmp_path, dirs_exist_ok=True)
    database_url = create_database_url(template_settings.database_url)
    context = AppContext(Settings(data_dir=tmp_path, database_url=database_url))
    yield context
    context.database.engine.dispose()


@pytest.fixture(scope="session")
def fundus_image():
    """Return a read-only, macula-centred RGB image of a left eye."""
    pixels = cv2.resize(skimage.data.retina(), (900, 900), interpolation=cv2.INTER_AREA)
    pixels.flags.writeable = False
    return pixels
